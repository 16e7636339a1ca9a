package natsd

import (
	"fmt"
	"net"
	"reflect"
	"strings"
	"sync"
	"time"
	"unsafe"

	"github.com/nats-io/nats-server/v2/server"
)

// The server has no hook for a subscription, for a slow reader of its own, or for its listener. So this package reaches
// these of its fields, each under the lock that guards it there. A release that lacks one is refused at the start.

// A pointer is to a value of one of the server's unexported types.
type pointer = unsafe.Pointer

var (
	serverType       = reflect.TypeFor[server.Server]()
	clientType       = reflect.TypeOf((*server.Server).GetClient).Out(0).Elem()
	resultType       = reflect.TypeFor[server.SublistResult]()
	subscriptionType = typeAt(resultType, "psubs").Elem().Elem()

	serverLock       = reach[sync.RWMutex](serverType, "mu")
	serverListener   = reach[net.Listener](serverType, "listener")
	serverRaftLock   = reach[sync.RWMutex](serverType, "rnMu")
	serverRaftGroups = reach[map[string]server.RaftNode](serverType, "raftNodes")
	serverLastID     = reach[uint64](serverType, "gcid")
	serverOutBytes   = reach[int64](serverType, "stats.outBytes")
	serverOutCount   = reach[int64](serverType, "stats.outMsgs")

	accountSublist = reach[*server.Sublist](reflect.TypeFor[server.Account](), "sl")
	sublistVersion = reach[uint64](reflect.TypeFor[server.Sublist](), "genid")
	resultPlain    = reach[[]pointer](resultType, "psubs")
	resultQueues   = reach[[][]pointer](resultType, "qsubs")

	subscriptionClient    = reach[pointer](subscriptionType, "client")
	subscriptionSubject   = reach[[]byte](subscriptionType, "subject")
	subscriptionID        = reach[[]byte](subscriptionType, "sid")
	subscriptionDelivered = reach[int64](subscriptionType, "nm")
	subscriptionMost      = reach[int64](subscriptionType, "max")

	storedSequence = reach[uint64](reflect.TypeFor[server.StoreMsg](), "seq")
	storedSubject  = reach[string](reflect.TypeFor[server.StoreMsg](), "subj")
	storedTime     = reach[int64](reflect.TypeFor[server.StoreMsg](), "ts")
	storedHeader   = reach[[]byte](reflect.TypeFor[server.StoreMsg](), "hdr")
	storedPayload  = reach[[]byte](reflect.TypeFor[server.StoreMsg](), "msg")

	clientLock          = reach[sync.RWMutex](clientType, "mu")
	clientID            = reach[uint64](clientType, "cid")
	clientKind          = reach[int](clientType, "kind")
	clientSocket        = reach[net.Conn](clientType, "nc")
	clientMQTT          = reach[pointer](clientType, "mqtt")
	clientHasHeaders    = reach[bool](clientType, "headers")
	clientPermissions   = reach[pointer](clientType, "perms")
	clientSubscriptions = reach[map[string]pointer](clientType, "subs")
	clientPingTimer     = reach[*time.Timer](clientType, "ping.tmr")
	clientOutput        = reach[net.Buffers](clientType, "out.nb")
	clientPending       = reach[int64](clientType, "out.pb")
	clientMostPending   = reach[int64](clientType, "out.mp")
	clientWriteDeadline = reach[time.Duration](clientType, "out.wdl")
	clientWriter        = reach[*sync.Cond](clientType, "out.sg")
	// These two belong to the goroutine that reads the client: the subjects on which it has lately published, and how many
	// subscriptions began or ended in its last read.
	clientPublishedOn = reach[map[string]*server.SublistResult](clientType, "in.results")
	clientSubscribed  = reach[int32](clientType, "in.subs")
)

// unreachable names the fields that are not as this package knows them.
var unreachable []string

func checkReach() error {
	if len(unreachable) > 0 {
		return fmt.Errorf("nats-server %s differs from the release that Coppice was written for, in %s; build with the one in Coppice's go.mod",
			server.VERSION, strings.Join(unreachable, ", "))
	}
	return nil
}

// A member is where a T lies in one of the server's structs.
type member[T any] uintptr

func (m member[T]) of(whole pointer) *T { return (*T)(unsafe.Add(whole, m)) } //nolint:gosec // reach has checked the type

func reach[T any](whole reflect.Type, path string) member[T] {
	t, offset := whole, uintptr(0)
	for name := range strings.SplitSeq(path, ".") {
		if t.Kind() == reflect.Struct {
			field, _ := t.FieldByName(name)
			offset += field.Offset
		}
		t = typeAt(t, name)
	}
	if !alike(t, reflect.TypeFor[T]()) {
		unreachable = append(unreachable, whole.Name()+"."+path)
	}
	return member[T](offset)
}

// typeAt returns the type of a field or, if there is none, a type that no field has.
func typeAt(whole reflect.Type, name string) reflect.Type {
	if whole.Kind() == reflect.Struct {
		if field, found := whole.FieldByName(name); found && len(field.Index) == 1 {
			return field.Type
		}
	}
	return reflect.TypeFor[[]*error]()
}

// alike reports whether two types are the same, where a pointer stands for any of the server's own.
func alike(has, want reflect.Type) bool {
	switch {
	case want.Kind() == reflect.UnsafePointer:
		return has.Kind() == reflect.Pointer
	case has == want || has.Kind() != want.Kind():
		return has == want
	case has.Kind() == reflect.Map:
		return has.Key() == want.Key() && alike(has.Elem(), want.Elem())
	}
	return has.Kind() == reflect.Slice && alike(has.Elem(), want.Elem())
}

func addressOf[T any](p *T) pointer { return unsafe.Pointer(p) } //nolint:gosec // for a member

// socketOf returns a client's connection, or nil once that is closed.
func socketOf(client pointer) net.Conn {
	lock := clientLock.of(client)
	lock.RLock()
	defer lock.RUnlock()
	return *clientSocket.of(client)
}
