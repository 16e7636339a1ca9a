// Package configs holds example configs.
package configs

import (
	"path/filepath"
	"testing"

	"github.com/coppice-mq/coppice/broker"
	"github.com/coppice-mq/coppice/internal/testkit"
)

func TestEachExampleIsAValidConfig(t *testing.T) {
	paths, err := filepath.Glob("*.yaml")
	if testkit.Must(t, err); len(paths) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range paths {
		config, err := broker.LoadConfig(path)
		if err == nil {
			err = config.Check()
		}
		if err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
