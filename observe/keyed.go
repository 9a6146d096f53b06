package observe

// Outcome is what became of a keyed message.
type Outcome string

// The outcomes of a keyed message.
const (
	// Released is a message that came due and went to its topic.
	Released Outcome = "released"
	// Ticked is one tick of a recurring message.
	Ticked Outcome = "ticked"
	// Cancelled is a message that a cancel found pending.
	Cancelled Outcome = "cancelled"
	// Replaced is a message whose key another one took.
	Replaced Outcome = "replaced"
	// Dropped is a schedule.First message whose key was taken.
	Dropped Outcome = "dropped"
)

// Keyed is the outcome of a keyed message. Only the client that is the topic's
// dispatcher sees it.
type Keyed struct {
	Topic, Key, UUID string
	Outcome          Outcome
}

// Dispatcher is a change in what a client dispatches.
type Dispatcher struct {
	// Inbox is the name of the queue for which it was elected.
	Inbox string
	Duty
	// Previous is the Duty of this client's last event for the inbox.
	Previous Duty
}

// Duty is what a client dispatches for one inbox. It is zero unless it is elected.
type Duty struct {
	Active bool
	// Keys counts the pending keys, and Schedules those that repeat.
	Keys, Schedules int
}
