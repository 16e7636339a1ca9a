package mesh

import (
	"context"
	"encoding/json"
	"fmt"
	"time"
)

// A Call is one kind of request between sites. Both bodies are JSON, but for a Reply of []byte, which goes as it is.
type Call[Request, Reply any] struct {
	Name  string
	Class Class
	// Timeout bounds the wait for an answer.
	Timeout time.Duration
}

// Answer has handler answer the call at this site. from is the site that asks.
func (c Call[Request, Reply]) Answer(m *Mesh, handler func(ctx context.Context, from string, request Request) (Reply, error)) {
	m.Serve(c.Name, func(ctx context.Context, msg Message) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(msg.Data, &request); err != nil {
			return nil, fmt.Errorf("malformed request: %w", err)
		}
		reply, err := handler(ctx, msg.From, request)
		if data, plain := any(reply).([]byte); plain || err != nil {
			return data, err
		}
		return json.Marshal(reply)
	})
}

// Ask makes the call at a site. It fails as Mesh.Request does.
func (c Call[Request, Reply]) Ask(ctx context.Context, m *Mesh, site string, request Request) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	data, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	if data, err = m.Request(ctx, site, c.Name, c.Class, data); err != nil {
		return reply, err
	}
	if plain, is := any(&reply).(*[]byte); is {
		*plain = data
		return reply, nil
	}
	err = json.Unmarshal(data, &reply)
	return reply, err
}
