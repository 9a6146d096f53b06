package main

import (
	"os"
	"strings"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"
)

// withKafka calls use with a stock Kafka Pub/Sub: on the brokers listed in
// MILLPOND_TEST_KAFKA, or else on franz-go's imitation, inside this process.
func withKafka(use func(message.Publisher, message.Subscriber) error) error {
	brokers := strings.Fields(strings.ReplaceAll(os.Getenv("MILLPOND_TEST_KAFKA"), ",", " "))
	if len(brokers) == 0 {
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic))
		if err != nil {
			return err
		}
		defer cluster.Close()
		brokers = cluster.ListenAddrs()
	}

	// Watermill's default protocol version is older than Kafka 4 accepts.
	producing := kafka.DefaultSaramaSyncPublisherConfig()
	consuming := kafka.DefaultSaramaSubscriberConfig()
	producing.Version = sarama.V2_8_0_0
	consuming.Version = sarama.V2_8_0_0
	consuming.Consumer.Offsets.Initial = sarama.OffsetOldest

	pub, err := kafka.NewPublisher(kafka.PublisherConfig{Brokers: brokers, Marshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: producing}, nil)
	if err != nil {
		return err
	}
	defer pub.Close()
	sub, err := kafka.NewSubscriber(kafka.SubscriberConfig{Brokers: brokers, Unmarshaler: kafka.DefaultMarshaler{}, OverwriteSaramaConfig: consuming}, nil)
	if err != nil {
		return err
	}
	defer sub.Close()
	return use(pub, sub)
}
