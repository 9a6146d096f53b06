package transport

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
)

// URIOf is the broker's address, with the vhost that a connection would really open.
func URIOf(config amqp.ConnectionConfig) (amqp091.URI, error) {
	uri, err := ParseURL(config.AmqpURI)
	if own := config.AmqpConfig; own != nil && own.Vhost != "" {
		uri.Vhost = own.Vhost
	}
	return uri, err
}
