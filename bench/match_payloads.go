package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fxamacker/cbor/v2"
	"github.com/tinylib/msgp/msgp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/coppice-mq/coppice/filter"
	"github.com/coppice-mq/coppice/filter/protofile"
)

func init() {
	register("match-payloads", "matching one record as Protobuf, JSON, MessagePack, CBOR and gzip, and beside dynamicpb", matchPayloads)
}

// parcelProto describes the records of matchMessages.
const parcelProto = `syntax = "proto3";
message Parcel {
  int64 id = 1; string sent = 2; string region = 3; string kind = 4; int32 depot = 5; string device = 6;
  double weight = 7; bool urgent = 8; Place at = 9; string note = 10;
}
message Place { double lat = 1; double lon = 2; }`

// A payloadCase is records of one type, and a filter that is also written against a dynamic message.
type payloadCase struct {
	name, filter string
	limits       filter.Limits
	descriptor   protoreflect.MessageDescriptor
	records      []proto.Message
	test         func(protoreflect.Message) bool
}

func matchPayloads(context.Context) error {
	for _, prepare := range []func() (payloadCase, error){parcelCase, vehicleCase} {
		c, err := prepare()
		if err == nil {
			err = c.run()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *payloadCase) load(path, name string) error {
	files, err := protofile.Load([]string{path}, nil)
	if err == nil {
		c.limits.Types = filter.NewTypes(files)
		c.descriptor = c.limits.Types.Find(name)
	}
	return err
}

func parcelCase() (payloadCase, error) {
	c := payloadCase{name: "parcels", filter: `region == "r03" && weight < 20 && at.lat > 52`}
	folder, err := os.MkdirTemp("", "coppice-bench")
	if err != nil {
		return c, err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "parcel.proto")
	if err := errors.Join(os.WriteFile(path, []byte(parcelProto), 0o600), c.load(path, "Parcel")); err != nil {
		return c, err
	}
	for _, text := range matchMessages(1000, 2000) {
		record := dynamicpb.NewMessage(c.descriptor)
		if err := protojson.Unmarshal(text, record); err != nil {
			return c, err
		}
		c.records = append(c.records, record)
	}
	fields := c.descriptor.Fields()
	region, weight, at := fields.ByName("region"), fields.ByName("weight"), fields.ByName("at")
	lat := at.Message().Fields().ByName("lat")
	c.test = func(m protoreflect.Message) bool {
		return m.Get(region).String() == "r03" && m.Get(weight).Float() < 20 && m.Get(at).Message().Get(lat).Float() > 52
	}
	return c, nil
}

// vehicleCase has each entity of a real feed as a message.
func vehicleCase() (payloadCase, error) {
	c := payloadCase{name: "vehicles", filter: `vehicle.trip.route_id == "Green-B" && vehicle.position.latitude > 42.35 && vehicle.current_status == "STOPPED_AT"`}
	folder, err := dataPath("protobuf")
	if err == nil {
		err = c.load(filepath.Join(folder, "gtfs-realtime.proto"), "transit_realtime.FeedEntity")
	}
	if err != nil {
		return c, err
	}
	data, err := os.ReadFile(filepath.Join(folder, "vehiclepositions.pb"))
	feed := dynamicpb.NewMessage(c.limits.Types.Find("transit_realtime.FeedMessage"))
	if err := errors.Join(err, proto.Unmarshal(data, feed)); err != nil {
		return c, err
	}
	entities := feed.Get(feed.Descriptor().Fields().ByName("entity")).List()
	for i := range 10 * entities.Len() {
		c.records = append(c.records, entities.Get(i%entities.Len()).Message().Interface())
	}
	vehicle := c.descriptor.Fields().ByName("vehicle")
	within := vehicle.Message().Fields()
	trip, position, status := within.ByName("trip"), within.ByName("position"), within.ByName("current_status")
	route, latitude := trip.Message().Fields().ByName("route_id"), position.Message().Fields().ByName("latitude")
	c.test = func(m protoreflect.Message) bool {
		v := m.Get(vehicle).Message()
		return v.Get(trip).Message().Get(route).String() == "Green-B" && v.Get(position).Message().Get(latitude).Float() > 42.35 && v.Get(status).Enum() == 1
	}
	return c, nil
}

func mediaHeader(contentType, encoding string) filter.Header {
	header := map[string][]string{"Content-Type": {contentType}}
	if encoding != "" {
		header["Content-Encoding"] = []string{encoding}
	}
	return filter.NewHeader(header)
}

// encodings returns the records as Protobuf, JSON, MessagePack, CBOR and gzipped JSON.
func (c *payloadCase) encodings(asProtobuf filter.Header) (all [5][][]byte, err error) {
	packer := gzip.NewWriter(nil)
	for _, record := range c.records {
		var each [5][]byte
		var failures [7]error
		var value any
		var packed bytes.Buffer
		each[0], failures[0] = proto.Marshal(record)
		each[1], failures[1] = c.limits.JSON(filter.Message{Header: asProtobuf, Payload: each[0]})
		failures[2] = json.Unmarshal(each[1], &value)
		each[2], failures[3] = msgp.AppendIntf(nil, value)
		each[3], failures[4] = cbor.Marshal(value)
		packer.Reset(&packed)
		_, failures[5] = packer.Write(each[1])
		failures[6] = packer.Close()
		each[4] = packed.Bytes()
		if err := errors.Join(failures[:]...); err != nil {
			return all, err
		}
		for i := range all {
			all[i] = append(all[i], bytes.Clone(each[i]))
		}
	}
	return all, nil
}

func (c *payloadCase) run() error {
	f, err := c.limits.Parse(c.filter)
	if err != nil {
		return err
	}
	index := filter.NewIndex[int](c.limits)
	index.Add(f, 0)
	matching := func(header filter.Header) matchFunc {
		matcher := index.NewMatcher()
		return func(payload []byte) (int, error) {
			matches, err := matcher.Match(filter.Message{Header: header, Payload: payload})
			return len(matches), err
		}
	}
	asProtobuf := mediaHeader("application/protobuf; proto="+string(c.descriptor.FullName()), "")
	encoded, err := c.encodings(asProtobuf)
	if err != nil {
		return err
	}
	contenders := []struct {
		name     string
		match    matchFunc
		payloads [][]byte
	}{
		{"Protobuf", matching(asProtobuf), encoded[0]},
		{"JSON", matching(mediaHeader("application/json", "")), encoded[1]},
		{"JSON with no header", matching(nil), encoded[1]},
		{"dynamicpb", c.unmarshalAndTest, encoded[0]},
		{"MessagePack", matching(mediaHeader("application/msgpack", "")), encoded[2]},
		{"CBOR", matching(mediaHeader("application/cbor", "")), encoded[3]},
		{"JSON in gzip", matching(mediaHeader("application/json", "gzip")), encoded[4]},
	}
	var timers []func() (float64, error)
	for _, contender := range contenders {
		for i, payload := range contender.payloads {
			if n, err := contender.match(payload); err != nil || (n == 1) != c.test(c.records[i].ProtoReflect()) {
				return fmt.Errorf("%s as %s: record %d gave %d matches: %w", c.name, contender.name, i, n, err)
			}
		}
		timers = append(timers, matchTime(contender.match, contender.payloads))
	}
	times, err := inTurns(matchRounds, timers...)
	if err != nil {
		return err
	}
	for i, contender := range contenders {
		fmt.Printf("%s as %s, %d B: %.0f ns\n", c.name, contender.name, len(contender.payloads[0]), times[i])
	}
	atLeast(c.name+": the speed of Protobuf over JSON", times[1]/times[0], 1)
	atLeast(c.name+": the speed of Protobuf over JSON with no header", times[2]/times[0], 1)
	atLeast(c.name+": the speed of Protobuf over dynamicpb", times[3]/times[0], 5)
	return nil
}

func (c *payloadCase) unmarshalAndTest(payload []byte) (int, error) {
	m := dynamicpb.NewMessage(c.descriptor)
	if err := proto.Unmarshal(payload, m); err != nil || !c.test(m) {
		return 0, err
	}
	return 1, nil
}
