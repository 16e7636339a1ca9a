package e2e

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"time"

	"github.com/coppice-mq/coppice/client"
	"github.com/coppice-mq/coppice/e2e/internal/history"
	"github.com/coppice-mq/coppice/internal/loop"
	"github.com/coppice-mq/coppice/internal/testkit"
)

const (
	faultLabel  = "example.org/charts"
	objectsEach = 2
)

func objectName(home string, i int) string { return fmt.Sprintf("%s-%d", home, i) }

func noise(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

func (r *faultRun) followObjects() {
	for _, site := range faultSites {
		_, err := r.admins[site].Follow(testkit.Context(r.t), client.Follow{Label: faultLabel})
		testkit.Must(r.t, err)
	}
}

// useObjects replaces one of a site's own objects and reads some of anyone's, about once a second.
func (r *faultRun) useObjects(ctx context.Context, site string) {
	random := r.dice("objects at " + site)
	for turn := 0; loop.Rest(ctx, 800*time.Millisecond); turn++ {
		put := history.Put{Object: objectName(site, turn%objectsEach), Home: site}
		content := noise(random, 1+random.IntN(1<<(10+3*random.IntN(4)))) // up to 1 KiB, 8 KiB, 64 KiB or 512 KiB
		attempt, cancel := context.WithTimeout(r.t.Context(), 10*time.Second)
		if info, err := r.admins[site].PutObject(attempt, client.ObjectPut{Name: put.Object, Labels: []string{faultLabel}}, bytes.NewReader(content)); err == nil {
			put.Version = info.Version
		}
		cancel()
		put.Sum, put.Ended = crc32.ChecksumIEEE(content), time.Now()
		r.record(func(h *history.Round) { h.Puts = append(h.Puts, put) })
		for range 2 {
			r.readObject(site, objectName(pick(random, faultSites), random.IntN(objectsEach)))
		}
	}
}

func (r *faultRun) readObject(site, name string) {
	if read, whole := r.readFrom(r.admins[site], site, name); whole {
		r.record(func(h *history.Round) { h.Reads = append(h.Reads, read) })
	}
}

func (r *faultRun) readFrom(c *client.Client, site, name string) (_ history.Read, whole bool) {
	ctx, cancel := context.WithTimeout(r.t.Context(), 5*time.Second)
	defer cancel()
	read := history.Read{Object: name, Site: site, Began: time.Now()}
	object, err := c.OpenObject(ctx, client.ObjectName{Name: name})
	if err != nil {
		return read, false
	}
	defer object.Close()
	content, err := io.ReadAll(object)
	read.Version, read.Sum = object.Info().Version, crc32.ChecksumIEEE(content)
	return read, err == nil
}

// auditObjects reads every object at every site.
func (r *faultRun) auditObjects() {
	for _, site := range faultSites {
		for _, home := range faultSites {
			for i := range objectsEach {
				r.readObject(site, objectName(home, i))
			}
		}
	}
}

// heldObjects returns what each object held at the end of a round.
func heldObjects(h *history.Round) (held []history.Put) {
	for _, home := range faultSites {
		for i := range objectsEach {
			put := history.Put{Object: objectName(home, i), Home: home}
			for _, read := range h.Reads {
				if read.Object == put.Object && read.Version > put.Version {
					put.Version, put.Sum, put.Ended = read.Version, read.Sum, read.Began
				}
			}
			if put.Version > 0 {
				held = append(held, put)
			}
		}
	}
	return held
}
