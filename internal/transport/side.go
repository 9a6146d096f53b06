package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/rabbitmq/amqp091-go"
)

// sideGrace is how long the broker gets to agree to the close of a side
// connection. One that waits for a queue with no leader never does.
const sideGrace = 250 * time.Millisecond

// dialSide connects in the protocol that has consumers with no credit: RabbitMQ 3
// offers them through x-credit, and RabbitMQ 4 only in AMQP 1.0.
func (l *Link) dialSide(ctx context.Context) (side, error) {
	ctx, cancel := context.WithTimeout(ctx, l.config.Timeout/3)
	defer cancel()
	if l.AtLeast(4, 0) {
		return l.dialAMQP10(ctx)
	}
	link, err := l.config.dialOne(ctx, "renew", l.address)
	if err != nil {
		return nil, err
	}
	return &side091{link: link}, nil
}

// side091 is the side connection on RabbitMQ 3.
type side091 struct {
	link *Link
	// channel has the latest of the consumers that stay, which staying counts.
	channel *ConsumerChannel
	staying int
}

func (s *side091) consumeNothing(ctx context.Context, queue string, stay bool) (err error) {
	const tag = "millpond-renew"
	noCredit := amqp091.Table{"x-credit": amqp091.Table{"credit": int64(0), "drain": false}}
	if stay {
		if s.staying%ConsumersPerChannel == 0 {
			if s.channel, err = s.link.OpenConsumerChannel(ctx); err != nil {
				return err
			}
		}
		s.staying++
		_, err = s.channel.Consume(ctx, ConsumeOptions{Queue: queue, Arguments: noCredit})
	} else {
		err = s.link.Request(ctx, func(ch *amqp091.Channel) error {
			if _, err := ch.Consume(queue, tag, false, false, false, false, noCredit); err != nil {
				return err
			}
			return ch.Cancel(tag, false)
		})
	}
	if Code(err) == amqp091.NotFound {
		return fmt.Errorf("it is %w: %w", ErrMissing, err)
	}
	return err
}

func (s *side091) close() { closeWithin(s.link.socket, s.link.close) }

// side10 is the side connection on RabbitMQ 4.
type side10 struct {
	socket  net.Conn
	conn    *amqp10.Conn
	session *amqp10.Session
	staying int // counts the consumers that stay on session
}

func (l *Link) dialAMQP10(ctx context.Context) (side, error) {
	socket, err := l.dialTCP(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	stream := socket
	if l.uri.Scheme == "amqps" {
		stream = tls.Client(socket, l.amqp.Config.TLSClientConfig)
	}
	conn, err := amqp10.NewConn(ctx, stream, &amqp10.ConnOptions{
		ContainerID: "millpond renew", HostName: "vhost:" + l.amqp.Config.Vhost, SASLType: l.saslType(),
	})
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	session, err := conn.NewSession(ctx, nil)
	connection := &side10{socket: socket, conn: conn, session: session}
	if err != nil {
		connection.close()
		return nil, err
	}
	return connection, nil
}

func (s *side10) consumeNothing(ctx context.Context, queue string, stay bool) (err error) {
	const linksPerSession = 200 // RabbitMQ allows 256.
	if s.staying == linksPerSession {
		s.staying = 0
		if s.session, err = s.conn.NewSession(ctx, nil); err != nil {
			return err
		}
	}
	receiver, err := s.session.NewReceiver(ctx, "/queues/"+url.PathEscape(queue), &amqp10.ReceiverOptions{Credit: -1})
	var refusal *amqp10.Error
	if errors.As(err, &refusal) && refusal.Condition == amqp10.ErrCondNotFound {
		return fmt.Errorf("it is %w: %w", ErrMissing, err)
	}
	if refusal != nil && refusal.Condition == amqp10.ErrCondUnauthorizedAccess {
		return &amqp091.Error{Code: amqp091.AccessRefused, Reason: refusal.Description, Server: true}
	}
	if err != nil {
		return err
	}
	if stay {
		s.staying++
		return nil
	}
	return receiver.Close(ctx)
}

func (s *side10) close() { closeWithin(s.socket, func() { _ = s.conn.Close() }) }

// closeWithin closes a connection politely, and its socket if that takes too long.
func closeWithin(socket net.Conn, politely func()) {
	impatience := time.AfterFunc(sideGrace, func() { _ = socket.Close() })
	defer impatience.Stop()
	politely()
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
