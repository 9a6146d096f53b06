package wording

import "github.com/millpond-go/millpond/internal/plan"

// UnknownVersion is a version that does not parse.
func UnknownVersion(version string) Finding {
	return Finding{"the broker gives its version as " + plan.Quote(version), "Make sure that it is RabbitMQ 3.10 or later."}
}

// OldVersion is a broker on which the ladder cannot work.
func OldVersion(version string) Finding {
	return Finding{"RabbitMQ " + version + " has no TTL or at-least-once dead-lettering on quorum queues", "Upgrade to RabbitMQ 3.10 or later."}
}

// LookUpNeedsConfigure is the fault of RabbitMQ 4.2.6 and 4.3.0.
func LookUpNeedsConfigure(version string) Finding {
	return Finding{
		"RabbitMQ " + version + " wants the configure permission even to look a queue up, so users who may not declare are refused",
		"Upgrade to RabbitMQ 4.2.7, 4.3.3 or later.",
	}
}

// DeadLetteringStalls is the faults that RabbitMQ 4.2.7, 4.3.1 and 4.3.3 mend.
func DeadLetteringStalls(version string) Finding {
	return Finding{
		"on a cluster of RabbitMQ " + version + ", a rung or lane can stop passing messages on after a change of its leader or its members",
		"Upgrade to RabbitMQ 4.2.7, 4.3.3 or later. Until then, watch for held messages after a node fails or is added.",
	}
}
