package main

import (
	"context"
	"errors"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/xdg-go/scram"
)

type saramaClient struct{}

// Sarama leaves SCRAM to its user.
type scramClient struct {
	hash scram.HashGeneratorFcn
	*scram.ClientConversation
}

func (c *scramClient) Begin(user, password, authorization string) error {
	client, err := c.hash.NewClient(user, password, authorization)
	if err == nil {
		c.ClientConversation = client.NewConversation()
	}
	return err
}

func saramaConfig(s settings) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = s.ClientID
	if s.Mechanism != "" {
		config.Net.TLS.Enable, config.Net.TLS.Config = true, s.tls()
		login := &config.Net.SASL
		login.Enable, login.Mechanism = true, sarama.SASLMechanism(s.Mechanism)
		login.User, login.Password = s.User, s.Password
		hash := map[string]scram.HashGeneratorFcn{"SCRAM-SHA-256": scram.SHA256, "SCRAM-SHA-512": scram.SHA512}
		login.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient { return &scramClient{hash: hash[s.Mechanism]} }
	}
	return config
}

// Passes on each message of a group's sessions.
type saramaHandler func(sarama.ConsumerGroupSession, *sarama.ConsumerMessage)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error { return nil }

func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		h(session, message)
	}
	return nil
}

func (h saramaHandler) run(ctx context.Context, s settings, topic string) error {
	config := saramaConfig(s)
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = s.AutoCommit
	config.Consumer.Offsets.AutoCommit.Interval = s.CommitMs.duration()
	config.Consumer.Group.Heartbeat.Interval = s.HeartbeatMs.duration()
	config.Consumer.Group.Session.Timeout = s.SessionMs.duration()
	if s.Isolation == "read_committed" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	if s.Assignor != "" {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{map[string]sarama.BalanceStrategy{
			"range":              sarama.NewBalanceStrategyRange(),
			"roundrobin":         sarama.NewBalanceStrategyRoundRobin(),
			"sticky":             sarama.NewBalanceStrategySticky(),
			"cooperative-sticky": sarama.NewBalanceStrategyCooperativeSticky(),
		}[s.Assignor]}
	}
	group, err := sarama.NewConsumerGroup(s.servers(), s.Group, config)
	if err != nil {
		return err
	}
	// A session ends with a rebalance, or with the loss of the coordinator.
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{topic}, h); err != nil {
			log.Print(err)
			time.Sleep(config.Metadata.Retry.Backoff)
		}
	}
	return group.Close()
}

func saramaRecord(it *sarama.ConsumerMessage) record {
	read := record{it.Partition, it.Offset, it.Timestamp.UnixMilli(), textOf(it.Key), textOf(it.Value), nil}
	for _, header := range it.Headers {
		read.Headers = append(read.Headers, [2]string{string(header.Key), string(header.Value)})
	}
	return read
}

func (saramaClient) consume(ctx context.Context, s settings, topic string, report func(record)) error {
	return saramaHandler(func(session sarama.ConsumerGroupSession, it *sarama.ConsumerMessage) {
		report(saramaRecord(it))
		session.MarkMessage(it, "")
	}).run(ctx, s, topic)
}

func (c saramaClient) relay(r request) (err error) {
	ctx, leave := context.WithCancel(forever)
	read, ended := make(chan record, r.Count), make(chan error, 1)
	go func() { ended <- c.consume(ctx, r.Settings, r.Topic, func(it record) { read <- it }) }()
	defer func() { leave(); err = errors.Join(err, <-ended) }()
	var records []record
	next := map[int32]*sarama.PartitionOffsetMetadata{}
	for range r.Count {
		it := <-read
		records = append(records, it)
		next[it.Partition] = &sarama.PartitionOffsetMetadata{Partition: it.Partition, Offset: it.Offset + 1, LeaderEpoch: -1}
	}
	p, err := newSaramaProducer(r.Producer)
	if err != nil {
		return err
	}
	offsets := map[string][]*sarama.PartitionOffsetMetadata{r.Topic: slices.Collect(maps.Values(next))}
	return errors.Join(p.begin(), p.send(r.To, records), p.AddOffsetsToTxn(offsets, r.Settings.Group), p.end(r.Commit), p.close())
}

func (saramaClient) offsetAt(s settings, topic string, timestamp int64) (int64, error) {
	client, err := sarama.NewClient(s.servers(), saramaConfig(s))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	return client.GetOffset(topic, 0, timestamp)
}

type saramaProducer struct{ sarama.SyncProducer }

func newSaramaProducer(s settings) (saramaProducer, error) {
	config := saramaConfig(s)
	config.Producer.Return.Successes = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Partitioner = sarama.NewManualPartitioner
	// The defaults give up before a new leader is elected.
	config.Producer.Retry.Max, config.Producer.Retry.Backoff = 200, 250*time.Millisecond
	config.Producer.Transaction.ID = s.Transaction
	if s.Idempotent {
		config.Producer.Idempotent, config.Net.MaxOpenRequests = true, 1
	}
	if s.Codec != "" {
		if err := config.Producer.Compression.UnmarshalText([]byte(s.Codec)); err != nil {
			return saramaProducer{}, err
		}
	}
	p, err := sarama.NewSyncProducer(s.servers(), config)
	return saramaProducer{p}, err
}

func (saramaClient) producer(s settings) (producer, error) { return newSaramaProducer(s) }

func (p saramaProducer) send(topic string, records []record) error {
	var all []*sarama.ProducerMessage
	for _, it := range records {
		one := &sarama.ProducerMessage{Topic: topic, Partition: it.Partition, Timestamp: time.UnixMilli(it.Timestamp)}
		one.Key, one.Value = sarama.ByteEncoder(bytesOf(it.Key)), sarama.ByteEncoder(bytesOf(it.Value))
		for _, header := range it.Headers {
			one.Headers = append(one.Headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
		}
		all = append(all, one)
	}
	err := p.SendMessages(all)
	if failures, ok := errors.AsType[sarama.ProducerErrors](err); ok {
		return failures[0]
	}
	return err
}

func (p saramaProducer) begin() error { return p.BeginTxn() }

func (p saramaProducer) end(commit bool) error {
	if commit {
		return p.CommitTxn()
	}
	return p.AbortTxn()
}

func (p saramaProducer) close() error { return p.Close() }

type saramaAdmin struct{ sarama.ClusterAdmin }

func (saramaClient) admin(s settings) (admin, error) {
	a, err := sarama.NewClusterAdmin(s.servers(), saramaConfig(s))
	return saramaAdmin{a}, err
}

func (a saramaAdmin) createTopic(r request) error {
	return a.CreateTopic(r.Topic, &sarama.TopicDetail{
		NumPartitions:     int32(r.Count),
		ReplicationFactor: int16(r.Replicas),
		ConfigEntries:     map[string]*string{r.Key: &r.Value},
	}, false)
}

func (a saramaAdmin) growTopic(topic string, count int) error {
	return a.CreatePartitions(topic, int32(count), nil, false)
}

func (a saramaAdmin) countPartitions(topic string) (int, error) {
	topics, err := a.DescribeTopics([]string{topic})
	if err != nil {
		return 0, err
	}
	return len(topics[0].Partitions), nil
}

func (a saramaAdmin) writeSetting(topic, key, value string) error {
	change := sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value}
	return a.IncrementalAlterConfig(sarama.TopicResource, topic, map[string]sarama.IncrementalAlterConfigsEntry{key: change}, false)
}

func (a saramaAdmin) readSetting(topic, key string) (string, error) {
	entries, err := a.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{key}})
	if err != nil {
		return "", err
	}
	return entries[0].Value, nil
}

func (a saramaAdmin) listGroups() ([]string, error) {
	groups, err := a.ListConsumerGroups()
	return slices.Collect(maps.Keys(groups)), err
}

func (a saramaAdmin) deleteTopic(topic string) error { return a.DeleteTopic(topic) }

func (a saramaAdmin) close() error { return a.Close() }
