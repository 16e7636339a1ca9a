package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/jsm.go/natscontext"
)

// loadNATSContext reads a context as the nats CLI does: the file that name is, the one of that name, or else the one
// selected. With none, it returns an empty one. The options override what it says.
func loadNATSContext(name string, withLogin bool, options ...natscontext.Option) (*natscontext.Context, error) {
	var backend natscontext.Backend = natscontext.NewDefaultFileBackend()
	stored := name
	if _, err := os.Stat(name); err == nil && strings.HasSuffix(name, ".json") || filepath.IsAbs(name) {
		file := natscontext.NewSingleFileBackend(name)
		backend, stored = file, file.Name()
	}
	saved, err := natscontext.NewRegistry(backend, natscontext.WithDefaultResolvers(), natscontext.WithLocalSelector()).Load(context.Background(), stored, options...)
	if name == "" {
		name = natscontext.SelectedContext()
	}
	_, unreadable := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, natscontext.ErrNotFound), errors.Is(err, natscontext.ErrInvalidName):
		return nil, fmt.Errorf("there is no nats context %q: `nats context ls` lists them, and --no-context uses none", name)
	case unreadable:
		return nil, fmt.Errorf("nats context %q is damaged: %w; mend it, or use --no-context", name, err)
	case err != nil:
		return nil, fmt.Errorf("nats context %q: %w; mend it, or use --no-context", name, err)
	case withLogin:
		return saved, nil
	}
	var keys map[string]any
	text, _ := saved.MarshalJSON() // it was read from JSON, so all these work
	_ = json.Unmarshal(text, &keys)
	for _, key := range []string{"user", "password", "token", "creds", "nkey", "user_jwt", "user_seed", "nsc"} {
		delete(keys, key)
	}
	text, _ = json.Marshal(keys)
	return natscontext.NewFromBytes(text, natscontext.WithServerURL(saved.ServerURL()))
}
