package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/rabbitmq/amqp091-go"
)

// Renew counts as a use of these quorum queues, so that an `expires` policy
// leaves them alone. Declaring one again does not, and basic.get would take a
// message out of its order. A consumer with no credit does, and gets nothing.
// RabbitMQ 3 offers one through x-credit, and RabbitMQ 4 only in AMQP 1.0.
func (l *Link) Renew(ctx context.Context, queues []string) error {
	if l.Major() >= 4 {
		return l.renewByLink(ctx, queues)
	}
	noCredit := amqp091.Table{"x-credit": amqp091.Table{"credit": int64(0), "drain": false}}
	var errs []error
	for _, queue := range queues {
		errs = append(errs, l.Do(ctx, func(ch *amqp091.Channel) error {
			const tag = "millpond-renew"
			if _, err := ch.Consume(queue, tag, false, false, false, false, noCredit); err != nil {
				return err
			}
			return ch.Cancel(tag, false)
		}))
	}
	return errors.Join(errs...)
}

func (l *Link) renewByLink(ctx context.Context, queues []string) error {
	ctx, cancel := context.WithTimeout(ctx, 4*l.config.Timeout)
	defer cancel()
	raw, err := l.dialTCP(ctx)
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	stream := raw
	if l.uri.Scheme == "amqps" {
		stream = tls.Client(raw, l.amqp.Config.TLSClientConfig)
	}
	conn, err := amqp10.NewConn(ctx, stream, &amqp10.ConnOptions{
		ContainerID: "millpond renew", HostName: "vhost:" + l.amqp.Config.Vhost, SASLType: l.saslType(),
	})
	if err != nil {
		return err
	}
	defer conn.Close()

	var errs []error
	for _, queue := range queues {
		errs = append(errs, attachBriefly(ctx, conn, queue))
	}
	return errors.Join(errs...)
}

// attachBriefly uses a session of its own, which a refusal ends.
func attachBriefly(ctx context.Context, conn *amqp10.Conn, queue string) error {
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	defer session.Close(ctx)
	receiver, err := session.NewReceiver(ctx, "/queues/"+url.PathEscape(queue), &amqp10.ReceiverOptions{Credit: -1})
	if err != nil {
		return err
	}
	return receiver.Close(ctx)
}

// saslType logs in as the link did.
func (l *Link) saslType() amqp10.SASLType {
	if l.amqp.Config.SASL[0].Mechanism() == "EXTERNAL" {
		return amqp10.SASLTypeExternal("")
	}
	for _, auth := range l.sasl {
		switch auth := auth.(type) {
		case *amqp091.PlainAuth:
			return amqp10.SASLTypePlain(auth.Username, auth.Password)
		case *amqp091.AMQPlainAuth:
			return amqp10.SASLTypePlain(auth.Username, auth.Password)
		}
	}
	return amqp10.SASLTypePlain(l.uri.Username, l.uri.Password)
}
