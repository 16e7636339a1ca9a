package main

import (
	"time"

	"github.com/schollz/progressbar/v3"
)

// newProgress returns a bar that counts bytes on standard error, and draws
// nothing unless that is a terminal. A total of -1 means unknown. The bar is an
// io.Writer, and has Add64 and Set64; Finish erases it.
func (env *environment) newProgress(label string, total int64) *progressbar.ProgressBar {
	if total == 0 {
		total = -1 // the library takes a total of zero for a mistake
	}
	return progressbar.NewOptions64(total,
		progressbar.OptionSetVisibility(isTerminal(env.stderr)),
		progressbar.OptionSetWriter(env.stderr),
		progressbar.OptionSetDescription(harmless(label)),
		progressbar.OptionShowBytes(true),
		progressbar.OptionSetWidth(24),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0), // or it starts a goroutine to spin
		progressbar.OptionClearOnFinish(),
	)
}
