package wire

import (
	"errors"
	"fmt"
	"strings"
)

// The requests about views and watches.
const (
	ViewAddSubject    = APIPrefix + "view.add"    // View → ViewInfo
	ViewUpdateSubject = APIPrefix + "view.update" // ViewChange → ViewInfo
	ViewRemoveSubject = APIPrefix + "view.remove" // ViewQuery → Empty
	ViewListSubject   = APIPrefix + "view.list"   // ViewQuery → ViewList
	ViewDeleteSubject = APIPrefix + "view.delete" // ViewDelete → Counted

	WatchDeclareSubject = APIPrefix + "watch.declare" // Watch → Declared
	WatchStartSubject   = APIPrefix + "watch.start"   // Named → Empty
	WatchChangeSubject  = APIPrefix + "watch.change"  // Change → Declared
	WatchRenewSubject   = APIPrefix + "watch.renew"   // Renew → Renewed
	WatchEndSubject     = APIPrefix + "watch.end"     // Named → Empty
)

const (
	// WatchPrefix starts a subject that is itself a watch: see ParseWatch.
	WatchPrefix = "coppice.watch."
	// ViewStreamPrefix and a view's name make that of the stream which holds it.
	ViewStreamPrefix = "COPPICE_VIEW_"
	// Watches is the Space under which watches stand in the table of interests. It has no sorter or tree.
	Watches Space = "watch"
)

// The headers of a watch's events.
const (
	HeaderEvent = "Coppice-Event"
	// HeaderKey is a JSON array, with a value for each of the view's key fields.
	HeaderKey = "Coppice-Key"
	// HeaderReason says why a record left, and in words why a watch was reset or is warned.
	HeaderReason = "Coppice-Reason"
	// HeaderSerial numbers the events of a paced watch from 1. On a pace notice it is that of the last event.
	HeaderSerial = "Coppice-Serial"
)

// The events.
const (
	EventEnter  = "enter"
	EventUpdate = "update"
	EventLeave  = "leave"
	// EventReady ends a snapshot, or the difference that a change of filter makes.
	EventReady = "ready"
	// EventReset says to forget every record.
	EventReset = "reset"
	// EventWarning says that the view lacks some of what was published.
	EventWarning = "warning"
)

// The reasons for which a record leaves.
const (
	LeftFilter  = "filter"
	LeftDeleted = "deleted"
	LeftExpired = "expired"
	LeftRights  = "rights"
	// LeftFull is for a record whose successor did not fit.
	LeftFull = "full"
)

// ViewQuery names a view. A listing with no name has them all, from Offset on.
type ViewQuery struct {
	Name   string `json:"name,omitempty"`
	Offset int    `json:"offset,omitempty"`
}

// ViewDelete asks for the records that match a filter to be deleted from a view.
type ViewDelete struct {
	Name   string `json:"name"`
	Filter string `json:"filter"`
}

// Watch asks for the records of a view that match a filter, and then for what enters, changes and leaves.
type Watch struct {
	View string `json:"view"`
	// Filter is true if it is left out.
	Filter string `json:"filter,omitempty"`
	// Select has only these fields sent, and those of the key.
	Select []string `json:"select,omitempty"`
	// CountBy has the number of matching records for each value of a field sent, in the place of the records.
	CountBy string `json:"count_by,omitempty"`
	// Rate is the most events a second for each key, not counting a leave.
	Rate float64 `json:"rate,omitempty"`
	// Once ends the watch after its snapshot.
	Once bool `json:"once,omitempty"`
	// JSON has binary and compressed records sent as JSON.
	JSON bool `json:"json,omitempty"`
	// Paced says that the client answers pace notices, and checks HeaderSerial.
	Paced bool `json:"paced,omitempty"`
	// Lease is how long the watch lasts without a renewal.
	Lease Duration `json:"lease,omitempty"`
}

// WatchSubject is the subject whose subscriber watches a view. The token keeps it apart from others with the same filter.
func WatchSubject(view, token, filter string) string {
	return WatchPrefix + view + "." + token + "." + strings.TrimPrefix(Where(filter), WherePrefix)
}

// ParseWatch returns the view and the filter that a watch subject spells.
func ParseWatch(subject string) (view, filter string, err error) {
	if len(subject) > MaxWhere {
		return "", "", fmt.Errorf("the subject has %d bytes, over the limit of %d; declare a long filter through %s", len(subject), MaxWhere, WatchDeclareSubject)
	}
	view, rest, _ := strings.Cut(strings.TrimPrefix(subject, WatchPrefix), ".")
	_, spelled, found := strings.Cut(rest, ".")
	if !found {
		return view, "", errors.New("a watch subject is " + WatchPrefix + "VIEW.TOKEN.FILTER, with a fresh token of your own, and the filter true for every record")
	}
	filter, err = ParseWhere(WherePrefix + spelled)
	return view, filter, err
}
