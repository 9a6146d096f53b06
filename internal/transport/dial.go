package transport

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/observe"
)

// DefaultTimeout bounds each wait for the broker.
const DefaultTimeout = 15 * time.Second

// Config says how to reach the broker.
type Config struct {
	amqp.ConnectionConfig
	// Failover lists more URLs of the same cluster.
	Failover []string
	// ProbeExchange is a name on which the user may read and write, by which a node's
	// health is checked where there is a Failover. It need not exist.
	ProbeExchange string
	Timeout       time.Duration
	Logger        watermill.LoggerAdapter
	// OnState and OnError may be nil.
	OnState func(observe.Connection)
	OnError func(observe.Error)

	// values outlive each link of a Conn. They are by *PerConn.
	values *sync.Map
}

func (c Config) urls() []string { return append([]string{c.AmqpURI}, c.Failover...) }

// Validate refuses what could never connect.
func (c Config) Validate() error {
	var errs []error
	for _, address := range c.urls() {
		_, err := ParseURL(address)
		errs = append(errs, err)
	}
	if c.AmqpConfig != nil && c.AmqpConfig.TLSClientConfig != nil && c.TLSConfig != nil {
		errs = append(errs, errors.New("both Connection.TLSConfig and Connection.AmqpConfig.TLSClientConfig are set: keep one"))
	}
	if c.AmqpConfig != nil && c.AmqpConfig.Recovery != nil {
		errs = append(errs, errors.New("Connection.AmqpConfig.Recovery would compete with millpond's own reconnects: use Connection.Reconnect"))
	}
	return errors.Join(errs...)
}

// ParseURL parses a broker's URL. Its error never quotes the URL, which holds a password.
func ParseURL(address string) (amqp091.URI, error) {
	address = strings.TrimSpace(address)
	uri, err := amqp091.ParseURI(address)
	if err == nil {
		// An unescaped "/", "?" or "#" in a password turns its start into the port.
		if parsed, _ := url.Parse(address); parsed.User != nil || !strings.Contains(address, "@") {
			return uri, nil
		}
	}
	return amqp091.URI{}, errors.New("the broker's URL is not of the form amqp[s]://user:password@host:port/vhost; " +
		"percent-encode spaces and any of @:/?#% in its parts")
}

// URIOf is the broker's address, with the vhost that a connection would really open.
func URIOf(config amqp.ConnectionConfig) (amqp091.URI, error) {
	uri, err := ParseURL(config.AmqpURI)
	if own := config.AmqpConfig; own != nil && own.Vhost != "" {
		uri.Vhost = own.Vhost
	}
	return uri, err
}

func hostPort(uri amqp091.URI) string { return net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)) }

// dial tries each address once, starting with the one at index first.
func (c Config) dial(ctx context.Context, role string, first int) (link *Link, index int, err error) {
	urls := c.urls()
	var errs []error
	for i := range urls {
		index = (first + i) % len(urls)
		link, err = c.dialOne(ctx, role, urls[index])
		if err == nil {
			return link, index, nil
		}
		errs = append(errs, err)
	}
	return nil, first, fmt.Errorf("%w: %w", ErrNotConnected, errors.Join(errs...))
}

func (c Config) dialOne(ctx context.Context, role, address string) (*Link, error) {
	address = strings.TrimSpace(address)
	uri, err := ParseURL(address)
	if err != nil {
		return nil, err
	}
	config := amqp091.Config{}
	if c.AmqpConfig != nil {
		config = *c.AmqpConfig
	}
	if config.TLSClientConfig == nil {
		config.TLSClientConfig = c.TLSConfig
	}
	config.TLSClientConfig = config.TLSClientConfig.Clone() // amqp091 writes the host into it.
	if config.Properties == nil {
		config.Properties = amqp091.NewConnectionProperties()
		config.Properties.SetClientConnectionName("millpond " + role)
	} else {
		config.Properties = maps.Clone(config.Properties) // amqp091 writes its capabilities into it.
	}

	// Share the timeout out, so that one silent node leaves time for the others.
	timeout := c.Timeout / time.Duration(min(len(c.urls()), 3))
	if uri.ConnectionTimeout > 0 {
		timeout = time.Duration(uri.ConnectionTimeout) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	link := newLink(c, address, uri, config.SASL)
	abandon := func() bool { return false }
	config.Dial = func(string, string) (net.Conn, error) {
		conn, err := link.dialTCP(ctx)
		if err != nil {
			return nil, err
		}
		link.socket = newSocket(conn)
		abandon = context.AfterFunc(ctx, func() { _ = link.socket.Close() })
		return link.socket, nil
	}
	link.amqp, err = amqp091.DialConfig(address, config)
	inTime := abandon()
	if link.socket != nil && !inTime {
		err = ErrTimeout
	}
	if err != nil {
		if link.socket != nil {
			_ = link.socket.Close()
			<-link.socket.done
		}
		return nil, fmt.Errorf("%s, vhost %q, user %q: %w", hostPort(uri), uri.Vhost, uri.Username, err)
	}
	link.budget = newBudget(int(link.amqp.Config.ChannelMax), role == rolePublish)
	link.pool = newPool(link.budget)
	return link, nil
}

func (l *Link) dialTCP(ctx context.Context) (net.Conn, error) {
	if own := l.config.AmqpConfig; own != nil && own.Dial != nil {
		return own.Dial("tcp", hostPort(l.uri))
	}
	return new(net.Dialer).DialContext(ctx, "tcp", hostPort(l.uri))
}
