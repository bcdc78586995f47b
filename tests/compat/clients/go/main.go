// The drivers of franz-go, sarama and kafka-go. The argument names one.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"sync"
)

var clients = map[string]struct {
	module string
	client client
}{
	"franz-go": {"github.com/twmb/franz-go", franz{}},
	"sarama":   {"github.com/IBM/sarama", saramaClient{}},
	"kafka-go": {"github.com/segmentio/kafka-go", kafkaGo{}},
}

var output sync.Mutex

func say(line map[string]any) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		panic(err)
	}
}

type driver struct {
	module   string
	client   client
	producer producer
	admin    admin
	// For each consumer, what stops it and waits for its end.
	leave map[string]func()
}

func (d *driver) version() (string, error) {
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if module.Path == d.module {
			return module.Version[1:], nil
		}
	}
	return "", fmt.Errorf("%s is not linked", d.module)
}

func (d *driver) join(r request) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		report := func(it record) { say(map[string]any{"consumer": r.Name, "record": it}) }
		if err := d.client.consume(ctx, r.Settings, r.Topic, report); err != nil {
			say(map[string]any{"consumer": r.Name, "error": err.Error()})
		}
	})
	d.leave[r.Name] = func() { cancel(); running.Wait() }
}

func (d *driver) handle(r request) (answer any, err error) {
	switch r.Do {
	case "version":
		return d.version()
	case "open_producer":
		d.producer, err = d.client.producer(r.Settings)
	case "send":
		err = d.producer.send(r.Topic, r.Records)
	case "begin":
		err = d.producer.(transactor).begin()
	case "end":
		err = d.producer.(transactor).end(r.Commit)
	case "close_producer":
		err = d.producer.close()
	case "join":
		d.join(r)
	case "leave":
		d.leave[r.Name]()
	case "relay":
		err = d.client.(relayer).relay(r)
	case "offset_at":
		return d.client.offsetAt(r.Settings, r.Topic, r.Timestamp)
	case "open_admin":
		d.admin, err = d.client.admin(r.Settings)
	case "create_topic":
		err = d.admin.createTopic(r)
	case "grow_topic":
		err = d.admin.growTopic(r.Topic, r.Count)
	case "count_partitions":
		return d.admin.countPartitions(r.Topic)
	case "write_setting":
		err = d.admin.writeSetting(r.Topic, r.Key, r.Value)
	case "read_setting":
		return d.admin.readSetting(r.Topic, r.Key)
	case "list_groups":
		return d.admin.listGroups()
	case "delete_topic":
		err = d.admin.deleteTopic(r.Topic)
	case "close_admin":
		err = d.admin.close()
	default:
		err = fmt.Errorf("unknown request %q", r.Do)
	}
	return nil, err
}

func main() {
	chosen := clients[os.Args[1]]
	d := driver{module: chosen.module, client: chosen.client, leave: map[string]func(){}}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var r request
		if err := input.Decode(&r); err != nil {
			panic(err)
		}
		if answer, err := d.handle(r); err != nil {
			say(map[string]any{"error": err.Error()})
		} else {
			say(map[string]any{"ok": answer})
		}
	}
}
