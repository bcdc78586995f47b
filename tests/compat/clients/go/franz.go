package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

type franz struct{}

func franzOptions(s settings) []kgo.Opt {
	options := []kgo.Opt{
		kgo.SeedBrokers(s.servers()...),
		kgo.ClientID(s.ClientID),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
	}
	if s.Mechanism != "" {
		login := scram.Auth{User: s.User, Pass: s.Password}
		options = append(options, kgo.DialTLSConfig(s.tls()), kgo.SASL(map[string]sasl.Mechanism{
			"PLAIN":         plain.Auth{User: s.User, Pass: s.Password}.AsMechanism(),
			"SCRAM-SHA-256": login.AsSha256Mechanism(),
			"SCRAM-SHA-512": login.AsSha512Mechanism(),
		}[s.Mechanism]))
	}
	if s.Codec != "" {
		options = append(options, kgo.ProducerBatchCompression(map[string]kgo.CompressionCodec{
			"gzip":   kgo.GzipCompression(),
			"snappy": kgo.SnappyCompression(),
			"lz4":    kgo.Lz4Compression(),
			"zstd":   kgo.ZstdCompression(),
		}[s.Codec]))
	}
	if s.Transaction != "" {
		options = append(options, kgo.TransactionalID(s.Transaction))
	}
	return options
}

func franzGroupOptions(s settings, topic string) []kgo.Opt {
	// A fetch that waits does not cover partitions that are assigned meanwhile.
	options := []kgo.Opt{kgo.ConsumerGroup(s.Group), kgo.ConsumeTopics(topic), kgo.FetchMaxWait(500 * time.Millisecond)}
	if s.AutoCommit {
		options = append(options, kgo.AutoCommitInterval(s.CommitMs.duration()), kgo.GreedyAutoCommit())
	}
	if s.RemoteAssignor != "" {
		options = append(options, kgo.ServerSideBalancer())
	} else {
		options = append(options, kgo.HeartbeatInterval(s.HeartbeatMs.duration()), kgo.SessionTimeout(s.SessionMs.duration()))
	}
	if name := s.Assignor + s.RemoteAssignor; name != "" {
		options = append(options, kgo.Balancers(map[string]kgo.GroupBalancer{
			"range":              kgo.RangeBalancer(),
			"roundrobin":         kgo.RoundRobinBalancer(),
			"sticky":             kgo.StickyBalancer(),
			"cooperative-sticky": kgo.CooperativeStickyBalancer(),
			"uniform":            kgo.CooperativeStickyBalancer(),
		}[name]))
	}
	if s.Isolation == "read_committed" {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	return options
}

func (franz) consume(ctx context.Context, s settings, topic string, report func(record)) error {
	client, err := kgo.NewClient(append(franzOptions(s), franzGroupOptions(s, topic)...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil && ctx.Err() == nil {
			log.Print(err)
		}
		for it := range fetches.RecordsAll() {
			read := record{it.Partition, it.Offset, it.Timestamp.UnixMilli(), textOf(it.Key), textOf(it.Value), nil}
			for _, header := range it.Headers {
				read.Headers = append(read.Headers, [2]string{header.Key, string(header.Value)})
			}
			report(read)
		}
	}
	return nil
}

func (franz) relay(r request) error {
	session, err := kgo.NewGroupTransactSession(append(franzOptions(r.Producer), franzGroupOptions(r.Settings, r.Topic)...)...)
	if err != nil {
		return err
	}
	defer session.Close()
	var records []*kgo.Record
	for len(records) < r.Count {
		for it := range session.PollFetches(forever).RecordsAll() {
			records = append(records, &kgo.Record{
				Topic: r.To, Partition: it.Partition, Timestamp: it.Timestamp, Key: it.Key, Value: it.Value,
			})
		}
	}
	if err := session.Begin(); err != nil {
		return err
	}
	if err := session.ProduceSync(forever, records...).FirstErr(); err != nil {
		return err
	}
	_, err = session.End(forever, kgo.TransactionEndTry(r.Commit))
	return err
}

func (franz) offsetAt(s settings, topic string, timestamp int64) (int64, error) {
	client, err := kadm.NewOptClient(franzOptions(s)...)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	offsets, err := client.ListOffsetsAfterMilli(forever, timestamp, topic)
	return offsets[topic][0].Offset, errors.Join(err, offsets.Error())
}

type franzProducer struct{ *kgo.Client }

func (franz) producer(s settings) (producer, error) {
	client, err := kgo.NewClient(franzOptions(s)...)
	return franzProducer{client}, err
}

func (p franzProducer) send(topic string, records []record) error {
	var all []*kgo.Record
	for _, it := range records {
		one := kgo.KeySliceRecord(bytesOf(it.Key), bytesOf(it.Value))
		one.Topic, one.Partition, one.Timestamp = topic, it.Partition, time.UnixMilli(it.Timestamp)
		for _, header := range it.Headers {
			one.Headers = append(one.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		all = append(all, one)
	}
	return p.ProduceSync(forever, all...).FirstErr()
}

func (p franzProducer) begin() error { return p.BeginTransaction() }

func (p franzProducer) end(commit bool) error {
	return p.EndTransaction(forever, kgo.TransactionEndTry(commit))
}

func (p franzProducer) close() error {
	p.Close()
	return nil
}

type franzAdmin struct{ *kadm.Client }

func (franz) admin(s settings) (admin, error) {
	// It answers from metadata of up to this age.
	client, err := kadm.NewOptClient(append(franzOptions(s), kgo.MetadataMinAge(100*time.Millisecond))...)
	return franzAdmin{client}, err
}

func (a franzAdmin) createTopic(r request) error {
	_, err := a.CreateTopic(forever, int32(r.Count), int16(r.Replicas), map[string]*string{r.Key: &r.Value}, r.Topic)
	return err
}

func (a franzAdmin) growTopic(topic string, count int) error {
	results, err := a.UpdatePartitions(forever, count, topic)
	return errors.Join(err, results.Error())
}

func (a franzAdmin) countPartitions(topic string) (int, error) {
	topics, err := a.ListTopics(forever, topic)
	return len(topics[topic].Partitions), errors.Join(err, topics.Error())
}

func (a franzAdmin) writeSetting(topic, key, value string) error {
	results, err := a.AlterTopicConfigs(forever, []kadm.AlterConfig{{Name: key, Value: &value}}, topic)
	if err != nil {
		return err
	}
	return results[0].Err
}

func (a franzAdmin) readSetting(topic, key string) (string, error) {
	resources, err := a.DescribeTopicConfigs(forever, topic)
	if err != nil {
		return "", err
	}
	for _, config := range resources[0].Configs {
		if config.Key == key {
			return config.MaybeValue(), nil
		}
	}
	return "", fmt.Errorf("no %s in %v", key, resources)
}

func (a franzAdmin) listGroups() ([]string, error) {
	groups, err := a.ListGroups(forever)
	return groups.Groups(), err
}

func (a franzAdmin) deleteTopic(topic string) error {
	_, err := a.DeleteTopic(forever, topic)
	return err
}

func (a franzAdmin) close() error {
	a.Close()
	return nil
}
