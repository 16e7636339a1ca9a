package sorter

import (
	"testing"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/internal/sorter/interest"
)

func TestAKeyThatMessagesLackFoldsNoneInSilence(t *testing.T) {
	r := newLagRig(t, 0)
	for id, names := range map[string][]string{"right": {"k"}, "wrong": {"vehicle"}, "half": {"k", "vehicle"}} {
		r.declare(id, "ann", "true", func(in *interest.Interest) {
			in.Terms.Rate = 0.001
			for _, name := range names {
				field, _ := filter.ParseField(name)
				in.Per = append(in.Per, field)
			}
		})
	}
	r.publish(4, 1)
	r.expect(map[string]string{"right": "1 2", "wrong": "warning 1 2 3 4", "half": "warning 1 2"})
}
