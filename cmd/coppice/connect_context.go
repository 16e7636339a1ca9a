package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// loadNATSContext reads a context that the nats CLI saved: the one named, or else the one
// selected. With neither, it returns empty settings.
func loadNATSContext(name string) (connectSettings, error) {
	home, _ := os.UserHomeDir() // without a home there are no contexts, which the reads below find out
	dir := filepath.Join(home, ".config", "nats")
	if xdg := os.Getenv("XDG_CONFIG_HOME"); xdg != "" {
		dir = filepath.Join(xdg, "nats")
	}
	if name == "" {
		selected, _ := os.ReadFile(filepath.Join(dir, "context.txt")) // absent unless one was selected
		name = strings.TrimSpace(string(selected))
		if name == "" {
			return connectSettings{}, nil
		}
	}
	path := name
	if !filepath.IsAbs(name) {
		path = filepath.Join(dir, "context", name+".json")
	}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return connectSettings{}, fmt.Errorf("there is no nats context %q: `nats context ls` lists them, and --no-context uses none", name)
	} else if err != nil {
		return connectSettings{}, fmt.Errorf("nats context %q: %w", name, err)
	}

	var saved struct {
		connectSettings
		NSC   string `json:"nsc"`
		Proxy string `json:"socks_proxy"`
	}
	if err := json.Unmarshal(data, &saved); err != nil {
		return connectSettings{}, fmt.Errorf("nats context %s is damaged: %w; mend it, or use --no-context", path, err)
	}
	if saved.NSC != "" || saved.Proxy != "" {
		return connectSettings{}, fmt.Errorf("nats context %q uses nsc or socks_proxy, which coppice does not support: use --no-context with --server and --creds", name)
	}
	for _, file := range []*string{&saved.Creds, &saved.NKey, &saved.Cert, &saved.Key, &saved.CA} {
		*file = os.ExpandEnv(*file)
		if rest, ok := strings.CutPrefix(*file, "~/"); ok {
			*file = filepath.Join(home, rest)
		}
	}
	return saved.connectSettings, nil
}
