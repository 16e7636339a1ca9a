package mesh

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestACostIsPublishedOnlyOnceItHasMovedByAFifth(t *testing.T) {
	var d damper
	d.add(100 * time.Millisecond)
	for _, want := range []damper{
		{110 * time.Millisecond, 100 * time.Millisecond},
		{117500 * time.Microsecond, 100 * time.Millisecond},
		{123125 * time.Microsecond, 123125 * time.Microsecond},
	} {
		if d.add(140 * time.Millisecond); d != want {
			t.Errorf("got %v, want %v", d, want)
		}
	}
}

func TestJoinedMeshesLeaveOutTheYoungerOfTwoSitesWithOneName(t *testing.T) {
	// old(x) - b - self - young(x) - behind
	all := map[string]*record{}
	line := []string{"old", "b", "self", "young", "behind"}
	for i, instance := range line {
		all[instance] = &record{Site: instance, Instance: instance, Started: int64(i), Links: map[string]edge{}}
		if i > 0 {
			all[instance].Links[line[i-1]], all[line[i-1]].Links[instance] = edge{ID: fmt.Sprint(i)}, edge{ID: fmt.Sprint(i)}
		}
	}
	all["old"].Site, all["young"].Site = "x", "x"
	view := newTopology(all["self"], all, Boundary{})
	if sites := view.Sites(); !slices.Equal(sites, []string{"b", "self", "x"}) || view.Instance("x") != "old" {
		t.Errorf("the sites are %v, and x is %s", sites, view.Instance("x"))
	}
}
