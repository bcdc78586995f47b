package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"time"
)

// For calls that only the runner's patience bounds.
var forever = context.Background()

type request struct {
	Do, Name, Topic, To, Key, Value string
	Settings, Producer              settings
	Records                         []record
	Count, Replicas                 int
	Timestamp                       int64
	Commit                          bool
}

type settings struct {
	Servers        string `json:"bootstrap.servers"`
	ClientID       string `json:"client.id"`
	Authority      string `json:"ssl.ca.location"`
	Mechanism      string `json:"sasl.mechanism"`
	User           string `json:"sasl.username"`
	Password       string `json:"sasl.password"`
	Codec          string `json:"compression.type"`
	Idempotent     bool   `json:"enable.idempotence"`
	Transaction    string `json:"transactional.id"`
	Group          string `json:"group.id"`
	Assignor       string `json:"partition.assignment.strategy"`
	RemoteAssignor string `json:"group.remote.assignor"`
	Isolation      string `json:"isolation.level"`
	AutoCommit     bool   `json:"enable.auto.commit"`
	CommitMs       millis `json:"auto.commit.interval.ms"`
	HeartbeatMs    millis `json:"heartbeat.interval.ms"`
	SessionMs      millis `json:"session.timeout.ms"`
}

type millis int

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

func (s settings) servers() []string { return strings.Split(s.Servers, ",") }

// Nil without TLS.
func (s settings) tls() *tls.Config {
	if s.Authority == "" {
		return nil
	}
	pem, err := os.ReadFile(s.Authority)
	if err != nil {
		panic(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{RootCAs: roots}
}

type record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Timestamp int64       `json:"timestamp"`
	Key       *string     `json:"key"`
	Value     *string     `json:"value"`
	Headers   [][2]string `json:"headers,omitempty"`
}

func bytesOf(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func textOf(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	return new(string(bytes))
}

type client interface {
	producer(settings) (producer, error)
	// Reads in a group, from the start, until the context ends.
	consume(ctx context.Context, s settings, topic string, report func(record)) error
	offsetAt(s settings, topic string, timestamp int64) (int64, error)
	admin(settings) (admin, error)
}

type relayer interface {
	relay(request) error
}

type producer interface {
	send(topic string, records []record) error
	close() error
}

type transactor interface {
	begin() error
	end(commit bool) error
}

type admin interface {
	createTopic(request) error
	growTopic(topic string, count int) error
	countPartitions(topic string) (int, error)
	writeSetting(topic, key, value string) error
	readSetting(topic, key string) (string, error)
	listGroups() ([]string, error)
	deleteTopic(topic string) error
	close() error
}
