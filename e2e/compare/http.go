package main

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/cmd/sluice/bench"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/gateway/queue"
)

const httpQueue, httpTopic = "bench-http", "bench/http/1/data"

var httpPayload = strings.Repeat("x", 256)

func httpTrials() []trial {
	return []trial{
		{label: "a `net/http` handler that does nothing, 64 connections", run: bareHandler},
		{label: "one publish a request, 64 connections", run: withQueue(singlePublishes)},
		{label: "`stream`, over MQTT", run: workload("stream"), rebase: true},
		{label: "batches of 500: publish", run: withQueue(batches(false))},
		{label: "batches of 500: publish, receive and settle", run: withQueue(batches(true))},
	}
}

func withQueue(run runner) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (sample, error) {
		settings := queue.Patch{"subscriptions": []byte(`["` + httpTopic + `"]`), "quota": []byte(`"1TB"`)}
		if _, err := t.API.PutQueue(ctx, httpQueue, settings, gateway.CreateOnly); err != nil {
			return sample{}, err
		}
		s, err := run(ctx, b, t)
		return s, errors.Join(err, t.API.DeleteQueue(ctx, httpQueue, true))
	}
}

func bareHandler(ctx context.Context, b *broker, t bench.Target) (sample, error) {
	bare := httptest.NewServer(http.HandlerFunc(discard))
	defer bare.Close()
	return wrk(ctx, b, t, bare.URL)
}

func singlePublishes(ctx context.Context, b *broker, t bench.Target) (sample, error) {
	return wrk(ctx, b, t, t.API.Server())
}

var wrkRate = regexp.MustCompile(`Requests/sec: *([\d.]+)`)

func wrk(ctx context.Context, b *broker, t bench.Target, server string) (s sample, err error) {
	script, err := b.write("post.lua", `wrk.method = "POST"`, "wrk.body = "+strconv.Quote(httpPayload),
		`wrk.headers.Authorization = "Basic `+base64.StdEncoding.EncodeToString([]byte(t.User+":"+t.Password))+`"`)
	if err != nil {
		return s, err
	}
	seconds := strconv.Itoa(max(int(t.Duration/time.Second), 1))
	report, err := exec.CommandContext(ctx, "wrk", "-t1", "-c64", "-d"+seconds, "-s", script, server+"/v1/topics/"+httpTopic).Output()
	if err != nil {
		return s, err
	}
	found := wrkRate.FindSubmatch(report)
	if found == nil || bytes.Contains(report, []byte("Non-2xx")) {
		return s, fmt.Errorf("wrk says:\n%s", report)
	}
	s.Rate, err = strconv.ParseFloat(string(found[1]), 64)
	return s, err
}

const batchSize = 500

// batches has two publishers and, if consumed, two consumers that ack every message.
func batches(consumed bool) runner {
	return func(ctx context.Context, b *broker, t bench.Target) (s sample, err error) {
		const pairs = 2
		var sent, acked, publishing atomic.Int64
		publishing.Store(pairs)
		group, ctx := errgroup.WithContext(ctx)
		lines, start := batchOf(slices.Repeat([]string{httpTopic}, batchSize)), time.Now()
		for range pairs {
			group.Go(func() error {
				defer publishing.Add(-1)
				for ; time.Since(start) < t.Duration; sent.Add(batchSize) {
					if err := b.publishBatch(ctx, userName, lines); err != nil {
						return err
					}
				}
				return nil
			})
			group.Go(func() error {
				for lastTaken := time.Now(); consumed && (publishing.Load() > 0 || acked.Load() < sent.Load()); {
					count, err := b.consumeBatch(ctx)
					switch {
					case err != nil:
						return err
					case count > 0:
						acked.Add(int64(count))
						lastTaken = time.Now()
					case time.Since(lastTaken) > t.LostAfter:
						return fmt.Errorf("%d messages were lost", sent.Load()-acked.Load())
					}
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return s, err
		}
		s.Rate = float64(sent.Load()) / time.Since(start).Seconds()
		return s, nil
	}
}

func batchOf(topics []string) (lines []byte) {
	for _, topic := range topics {
		lines = fmt.Appendf(lines, `{"topic":%q,"payload":"%s"}`+"\n", topic, httpPayload)
	}
	return lines
}

func (b *broker) publishBatch(ctx context.Context, user string, lines []byte) error {
	var answer struct {
		Refused int `json:"refused"`
	}
	if err := b.call(ctx, user, http.MethodPost, "/v1/publish", lines, &answer); err != nil {
		return err
	}
	if answer.Refused > 0 {
		return fmt.Errorf("%d messages were refused", answer.Refused)
	}
	return nil
}

func (b *broker) consumeBatch(ctx context.Context) (int, error) {
	var received struct {
		Messages []struct {
			Receipt string `json:"receipt"`
		} `json:"messages"`
	}
	request := fmt.Appendf(nil, `{"consumer": "c", "max": %d, "wait": 0.01}`, batchSize)
	if err := b.call(ctx, userName, http.MethodPost, "/v1/queues/"+httpQueue+"/receive", request, &received); err != nil {
		return 0, err
	}
	receipts := make([]string, len(received.Messages))
	for i, m := range received.Messages {
		receipts[i] = m.Receipt
	}
	body, err := json.Marshal(map[string][]string{"ack": receipts})
	if err != nil {
		return 0, err
	}
	return len(receipts), b.call(ctx, userName, http.MethodPost, "/v1/queues/"+httpQueue+"/settle", body, nil)
}
