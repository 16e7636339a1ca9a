package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/wire"
)

const (
	// busyPoll is how often a proxy with no free worker shows that it is alive.
	busyPoll   = 200 * time.Millisecond
	sourcePoll = time.Second
	farewell   = 2 * time.Second
)

// A shift is one call of Serve.
type shift struct {
	*Proxy
	market *client.Market
	offer  string
	retry  loop.Backoff

	workers sync.WaitGroup
	// finished has room for every running job.
	running  map[string]bool
	finished chan string
	changed  chan struct{}
}

// Serve posts the offer and answers its jobs, dearest first, until ctx ends; then it withdraws the offer and returns
// nil. It outlasts the broker's restarts, and posts the offer again if it lapsed meanwhile or a folder's files changed.
func (p *Proxy) Serve(ctx context.Context, market *client.Market) error {
	s := &shift{
		Proxy: p, market: market, retry: loop.Backoff{First: 250 * time.Millisecond, Last: 2 * time.Second},
		running: map[string]bool{}, finished: make(chan string, p.config.Workers), changed: make(chan struct{}, 1),
	}
	working, stop := context.WithCancel(ctx)
	if p.current().source.version != "" {
		s.workers.Go(func() { s.watchFolder(working) })
	} else {
		s.workers.Go(func() { s.watchDatabase(working) })
	}
	err := s.post(working)
	for err == nil {
		err = s.poll(working)
	}
	stop()
	s.workers.Wait()
	if s.offer != "" {
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
		defer cancel()
		_, _ = market.Cancel(leaving, s.offer) // If this fails, the offer lapses.
	}
	if ctx.Err() != nil || errors.Is(err, errExpired) {
		return nil
	}
	return err
}

var errExpired = errors.New("the offer's deadline passed")

func (s *shift) post(ctx context.Context) error {
	published, post := s.current(), s.config.Offer
	post.ID, post.Attended, post.Views, post.Words = "", true, published.views, published.words
	task, err := s.market.Post(ctx, post)
	if err != nil {
		return fmt.Errorf("post the offer: %w", err)
	}
	s.offer = task.ID
	if s.config.Posted != nil {
		s.config.Posted(task)
	}
	return nil
}

func (s *shift) poll(ctx context.Context) error {
	if len(s.running) == s.config.Workers {
		select {
		case id := <-s.finished:
			delete(s.running, id)
		case <-time.After(busyPoll):
		}
	}
	for len(s.finished) > 0 {
		delete(s.running, <-s.finished)
	}
	free := s.config.Workers - len(s.running)
	reply, err := s.market.Jobs(ctx, client.MarketPoll{Offer: s.offer, Running: slices.Collect(maps.Keys(s.running)), Free: free, Wait: free > 0})
	refusal, refused := errors.AsType[*wire.Error](err)
	switch {
	case refused && refusal.Code == wire.CodeNotFound, reply.State == wire.TaskLapsed:
		return s.post(ctx)
	case refused && refusal.Code != wire.CodeUnavailable && refusal.Code != wire.CodeLimit, errors.Is(err, client.ErrClosed), ctx.Err() != nil:
		return errors.Join(err, ctx.Err())
	case err != nil:
		s.config.Log.Warn("the market is out of reach; trying again", "error", err)
		s.retry.Wait(ctx)
		return nil
	case reply.State == wire.TaskExpired && reply.Backlog == 0:
		return errExpired
	case reply.State == wire.TaskReplaced || reply.State == wire.TaskWithdrawn:
		return fmt.Errorf("the offer was %s by its owner, from somewhere else", reply.State)
	}
	s.retry.Reset()
	for _, job := range reply.Jobs[:min(len(reply.Jobs), free)] {
		s.running[job.ID] = true
		s.workers.Go(func() {
			s.answer(ctx, job)
			s.finished <- job.ID
		})
	}
	if len(s.changed) > 0 && reply.State == wire.TaskOpen {
		<-s.changed
		return s.post(ctx)
	}
	return nil
}

// answer leaves a job open if the broker cannot be told of it, so that the next poll brings it back.
func (s *shift) answer(ctx context.Context, job client.MarketJob) {
	log := s.config.Log.With("buyer", job.Buyer, "price", job.Price.String(), "query", job.Query)
	err := s.deliver(ctx, job)
	if err == nil {
		log.Info("answered")
		return
	}
	if ctx.Err() != nil {
		return
	}
	log.Warn("could not answer", "error", err)
	reason := "its database failed; the proxy's log has the details"
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		reason = refusal.Description
	}
	_ = s.market.Decline(ctx, job.ID, reason) // It fails if the deal has been released already.
}

func (s *shift) deliver(ctx context.Context, job client.MarketJob) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	q, err := s.published.translate(job)
	if err != nil {
		return err
	}
	return s.market.Deliver(ctx, job.ID, s.published.run(ctx, q, s.config.Timeout, s.config.MaxRows))
}

// watchFolder loads a folder afresh once its files have changed and then stood still, so not half-way through a copy.
func (s *shift) watchFolder(ctx context.Context) {
	ticks := time.NewTicker(sourcePoll)
	defer ticks.Stop()
	tried := s.current().source.version
	for previous := tried; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		_, version, _ := csvFiles(s.config.Source) // Loading reports a folder that cannot be read.
		if settled := version == previous; settled && version != tried {
			tried = version
			s.reload(ctx)
		}
		previous = version
	}
}

// watchDatabase publishes afresh once the views say something that is no longer so.
func (s *shift) watchDatabase(ctx context.Context) {
	for loop.Rest(ctx, sourcePoll) {
		if s.current().isOutdated(ctx) && ctx.Err() == nil {
			s.reload(ctx)
		}
	}
}

func (s *shift) reload(ctx context.Context) {
	fresh, err := publish(ctx, s.config)
	if err != nil {
		s.config.Log.Warn("the source changed and cannot be read, so its old offer stands", "error", err)
		return
	}
	s.mu.Lock()
	old := s.published
	s.published = fresh
	s.mu.Unlock()
	old.source.close()
	loop.Ring(s.changed)
}
