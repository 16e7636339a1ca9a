// Package configs holds example configs.
package configs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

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

func TestTheUnitRefusesAReloadThatWouldKeepOldVariables(t *testing.T) {
	unit, err := os.ReadFile("coppice.service")
	testkit.Must(t, err)
	running, variables := t.TempDir(), filepath.Join(t.TempDir(), "environment")
	script := regexp.MustCompile(`(?m)^ExecReload=/bin/sh -c '(.*)'$`).FindStringSubmatch(string(unit))[1]
	script = strings.NewReplacer("/etc/coppice/environment", variables, "/run/coppice", running).Replace(script)
	reloads := func() bool { return exec.CommandContext(t.Context(), testkit.Tool(t, "sh"), "-c", script).Run() == nil }
	if !reloads() {
		t.Error("it is refused with no such file")
	}
	for age, want := range map[time.Duration]bool{time.Hour: true, -time.Hour: false} {
		testkit.Must(t, errors.Join(os.WriteFile(variables, nil, 0o600), os.Chtimes(variables, time.Time{}, time.Now().Add(-age))))
		if reloads() != want {
			t.Errorf("with a file that is %v older than the process, the reload is let through: %t", age, !want)
		}
	}
}

func TestAPasswordOfDigitsInAVariableIsExplained(t *testing.T) {
	config := broker.Config{NATS: broker.NATSConfig{Config: "authorization { users: [{user: ann, password: $COPPICE_TEST_PW}] }"}}
	for _, password := range []string{"1234", "12.5", "true", "2m"} {
		t.Setenv("COPPICE_TEST_PW", password)
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), "the quotes go into its value") {
			t.Errorf("%s: %v", password, err)
		}
		t.Setenv("COPPICE_TEST_PW", `"`+password+`"`)
		testkit.Must(t, config.Check())
	}
}
