package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"slices"
	"time"

	amqp10 "github.com/Azure/go-amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/background"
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
	link     *Link
	channels []*ConsumerChannel
}

var noCredit = amqp091.Table{"x-credit": amqp091.Table{"credit": int64(0), "drain": false}}

func (s *side091) attach(ctx context.Context, queue string) (idleConsumer, error) {
	hasRoom := func(ch *ConsumerChannel) bool { return ch.Err() == nil && ch.active.Load() < ConsumersPerChannel }
	i := slices.IndexFunc(s.channels, hasRoom)
	if i < 0 {
		ch, err := s.link.OpenConsumerChannel(ctx)
		if err != nil {
			return idleConsumer{}, err
		}
		i = len(s.channels)
		s.channels = append(s.channels, ch)
	}
	ch := s.channels[i]
	consumer, err := ch.Consume(ctx, ConsumeOptions{Queue: queue, Arguments: noCredit})
	if err != nil {
		return idleConsumer{}, err
	}
	return idleConsumer{alive: ch.Context(), detach: consumer.Cancel}, nil
}

func (s *side091) close() { closeWithin(sideGrace, s.link.socket, s.link.close) }

// side10 is the side connection on RabbitMQ 4.
type side10 struct {
	socket net.Conn
	conn   *amqp10.Conn
	// consumers counts those of each session.
	consumers map[*amqp10.Session]int
	// workers has a goroutine for each consumer, which ends with that consumer.
	workers *background.Group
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
	return &side10{socket: socket, conn: conn, consumers: map[*amqp10.Session]int{}, workers: l.workers}, nil
}

// attach takes a low priority, so that any other consumer replaces this one as a queue's single active consumer.
func (s *side10) attach(ctx context.Context, queue string) (idleConsumer, error) {
	session, err := s.sessionWithRoom(ctx)
	if err != nil {
		return idleConsumer{}, err
	}
	receiver, err := session.NewReceiver(ctx, "/queues/"+url.PathEscape(queue), &amqp10.ReceiverOptions{
		Credit: -1, Properties: map[string]any{"rabbitmq:priority": int32(-1)},
	})
	if err != nil {
		return idleConsumer{}, asAMQP091(err)
	}
	s.consumers[session]++
	alive, lose := context.WithCancel(s.workers.Context())
	s.workers.Go(func() {
		defer lose()
		_, _ = receiver.Receive(alive, nil) // With no credit it returns only at the consumer's end.
	})
	detach := func(ctx context.Context) error {
		s.consumers[session]--
		return receiver.Close(ctx)
	}
	return idleConsumer{alive: alive, detach: detach}, nil
}

func (s *side10) sessionWithRoom(ctx context.Context) (*amqp10.Session, error) {
	const linksPerSession = 200 // RabbitMQ allows 256.
	for session, n := range s.consumers {
		if n < linksPerSession {
			return session, nil
		}
	}
	return s.conn.NewSession(ctx, nil)
}

// asAMQP091 gives a refusal the code that it has in AMQP 0-9-1.
func asAMQP091(err error) error {
	codes := map[amqp10.ErrCond]int{amqp10.ErrCondNotFound: amqp091.NotFound, amqp10.ErrCondUnauthorizedAccess: amqp091.AccessRefused}
	var refusal *amqp10.Error
	if errors.As(err, &refusal) && codes[refusal.Condition] != 0 {
		return &amqp091.Error{Code: codes[refusal.Condition], Reason: refusal.Description, Server: true}
	}
	return err
}

func (s *side10) close() { closeWithin(sideGrace, s.socket, func() { _ = s.conn.Close() }) }

// closeWithin closes a connection politely, and its socket if that takes too long.
func closeWithin(grace time.Duration, socket net.Conn, politely func()) {
	impatience := time.AfterFunc(grace, func() { _ = socket.Close() })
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
