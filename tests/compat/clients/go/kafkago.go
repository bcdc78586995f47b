package main

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
)

type kafkaGo struct{}

func kafkaGoLogin(s settings) sasl.Mechanism {
	switch s.Mechanism {
	case "":
		return nil
	case "PLAIN":
		return plain.Mechanism{Username: s.User, Password: s.Password}
	}
	hash := map[string]scram.Algorithm{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}[s.Mechanism]
	mechanism, err := scram.Mechanism(hash, s.User, s.Password)
	if err != nil {
		panic(err)
	}
	return mechanism
}

// Readers use a dialer, and writers and the admin client a transport. The two share no protocol code.
func kafkaGoDialer(s settings) *kafka.Dialer {
	return &kafka.Dialer{ClientID: s.ClientID, TLS: s.tls(), SASLMechanism: kafkaGoLogin(s)}
}

func kafkaGoTransport(s settings) *kafka.Transport {
	return &kafka.Transport{
		ClientID:    s.ClientID,
		TLS:         s.tls(),
		SASL:        kafkaGoLogin(s),
		DialTimeout: time.Minute,
		MetadataTTL: time.Second,
	}
}

func (kafkaGo) consume(ctx context.Context, s settings, topic string, report func(record)) error {
	config := kafka.ReaderConfig{
		Brokers:           s.servers(),
		Dialer:            kafkaGoDialer(s),
		GroupID:           s.Group,
		Topic:             topic,
		HeartbeatInterval: s.HeartbeatMs.duration(),
		SessionTimeout:    s.SessionMs.duration(),
		CommitInterval:    s.CommitMs.duration(),
		ErrorLogger:       log.Default(),
		// A rebalance waits for the fetch.
		MaxWait: 500 * time.Millisecond,
	}
	if s.Assignor != "" {
		config.GroupBalancers = []kafka.GroupBalancer{map[string]kafka.GroupBalancer{
			"range":         kafka.RangeGroupBalancer{},
			"roundrobin":    kafka.RoundRobinGroupBalancer{},
			"rack-affinity": kafka.RackAffinityGroupBalancer{},
		}[s.Assignor]}
	}
	reader := kafka.NewReader(config)
	for {
		it, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return reader.Close()
		} else if err != nil {
			log.Print(err)
			continue
		}
		read := record{int32(it.Partition), it.Offset, it.Time.UnixMilli(), textOf(it.Key), textOf(it.Value), nil}
		for _, header := range it.Headers {
			read.Headers = append(read.Headers, [2]string{header.Key, string(header.Value)})
		}
		report(read)
	}
}

func (kafkaGo) offsetAt(s settings, topic string, timestamp int64) (int64, error) {
	connection, err := kafkaGoDialer(s).DialLeader(forever, "tcp", s.servers()[0], topic, 0)
	if err != nil {
		return 0, err
	}
	defer connection.Close()
	return connection.ReadOffset(time.UnixMilli(timestamp))
}

type kafkaGoProducer struct{ *kafka.Writer }

func (kafkaGo) producer(s settings) (producer, error) {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(s.servers()...),
		Transport:    kafkaGoTransport(s),
		RequiredAcks: kafka.RequireAll,
		WriteTimeout: time.Minute,
		BatchTimeout: 10 * time.Millisecond,
		Balancer:     kafka.BalancerFunc(func(it kafka.Message, _ ...int) int { return it.WriterData.(int) }),
	}
	if s.Codec == "" {
		return kafkaGoProducer{writer}, nil
	}
	return kafkaGoProducer{writer}, writer.Compression.UnmarshalText([]byte(s.Codec))
}

func (p kafkaGoProducer) send(topic string, records []record) error {
	var all []kafka.Message
	for _, it := range records {
		one := kafka.Message{Topic: topic, WriterData: int(it.Partition), Time: time.UnixMilli(it.Timestamp)}
		one.Key, one.Value = bytesOf(it.Key), bytesOf(it.Value)
		for _, header := range it.Headers {
			one.Headers = append(one.Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
		}
		all = append(all, one)
	}
	return p.WriteMessages(forever, all...)
}

func (p kafkaGoProducer) close() error {
	defer p.Transport.(*kafka.Transport).CloseIdleConnections()
	return p.Close()
}

type kafkaGoAdmin struct{ *kafka.Client }

func (kafkaGo) admin(s settings) (admin, error) {
	return kafkaGoAdmin{&kafka.Client{Addr: kafka.TCP(s.servers()...), Transport: kafkaGoTransport(s), Timeout: time.Minute}}, nil
}

func (a kafkaGoAdmin) createTopic(r request) error {
	response, err := a.CreateTopics(forever, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic:             r.Topic,
		NumPartitions:     r.Count,
		ReplicationFactor: r.Replicas,
		ConfigEntries:     []kafka.ConfigEntry{{ConfigName: r.Key, ConfigValue: r.Value}},
	}}})
	if err != nil {
		return err
	}
	return response.Errors[r.Topic]
}

func (a kafkaGoAdmin) growTopic(topic string, count int) error {
	topics := []kafka.TopicPartitionsConfig{{Name: topic, Count: int32(count)}}
	response, err := a.CreatePartitions(forever, &kafka.CreatePartitionsRequest{Topics: topics})
	if err != nil {
		return err
	}
	return response.Errors[topic]
}

func (a kafkaGoAdmin) countPartitions(topic string) (int, error) {
	response, err := a.Metadata(forever, &kafka.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return 0, err
	}
	return len(response.Topics[0].Partitions), nil
}

func (a kafkaGoAdmin) writeSetting(topic, key, value string) error {
	response, err := a.IncrementalAlterConfigs(forever, &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic,
			ResourceName: topic,
			Configs:      []kafka.IncrementalAlterConfigsRequestConfig{{Name: key, Value: value}},
		}},
	})
	if err != nil {
		return err
	}
	return response.Resources[0].Error
}

func (a kafkaGoAdmin) readSetting(topic, key string) (string, error) {
	response, err := a.DescribeConfigs(forever, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic, ConfigNames: []string{key}},
		},
	})
	if err != nil {
		return "", err
	}
	for _, entry := range response.Resources[0].ConfigEntries {
		return entry.ConfigValue, nil
	}
	return "", errors.Join(errors.New("no such setting"), response.Resources[0].Error)
}

func (a kafkaGoAdmin) listGroups() (names []string, err error) {
	response, err := a.ListGroups(forever, &kafka.ListGroupsRequest{})
	if err != nil {
		return nil, err
	}
	for _, group := range response.Groups {
		names = append(names, group.GroupID)
	}
	return names, response.Error
}

func (a kafkaGoAdmin) deleteTopic(topic string) error {
	response, err := a.DeleteTopics(forever, &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	if err != nil {
		return err
	}
	return response.Errors[topic]
}

func (a kafkaGoAdmin) close() error {
	a.Transport.(*kafka.Transport).CloseIdleConnections()
	return nil
}
