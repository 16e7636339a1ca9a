package interest

import "github.com/coppice-mq/coppice/internal/wire"

// Gap is the notice for a break in which anything sent to the subscriber may have been lost, a marker included.
func (in *Interest) Gap(reason string) wire.Notice {
	if in.CanMigrate() || in.Resumes {
		return wire.Notice{Kind: wire.NoticeReset, Reason: reason}
	}
	return wire.Notice{Kind: wire.NoticeGap, Reason: reason}
}
