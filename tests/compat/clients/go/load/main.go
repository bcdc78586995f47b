// The benchmark's franz-go client. For each line "ADDRESS TOPIC CODEC" it writes a file's lines, or with "read" reads as many.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func write(address, topic, codec string, events [][]byte) {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ProducerBatchCompression(codecs[codec]))
	check(err)
	defer client.Close()
	for _, event := range events {
		client.Produce(context.Background(), &kgo.Record{Topic: topic, Value: event}, nil)
	}
	check(client.Flush(context.Background()))
}

func read(address, topic string, left int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic))
	check(err)
	defer client.Close()
	for left > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		left -= fetches.NumRecords()
	}
}

func main() {
	file, err := os.ReadFile(os.Args[1])
	check(err)
	events := bytes.Split(file, []byte("\n"))
	for {
		var address, topic, codec string
		if _, err := fmt.Scan(&address, &topic, &codec); err != nil {
			return
		}
		if codec == "read" {
			read(address, topic, len(events))
		} else {
			write(address, topic, codec, events)
		}
		fmt.Println("done")
	}
}
