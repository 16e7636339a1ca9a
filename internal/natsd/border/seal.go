package border

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
)

const sealLength = 20

// A sealer replaces a reply subject by one that only those who saw the request can know. So the answer crosses, whatever
// its subject, and nobody can publish or subscribe beyond the border by naming a reply subject.
type sealer struct {
	prefix string
	key    []byte
	// inbox is the last one that was signed, since requests come in runs.
	inbox, signature []byte
}

func newSealer() *sealer {
	return &sealer{prefix: "_INBOX." + rand.Text()[:10] + ".", key: []byte(rand.Text())}
}

// twin returns a sealer with the same seals, for another goroutine.
func (s *sealer) twin() *sealer { return &sealer{prefix: s.prefix, key: s.key} }

// sign leaves out the last token of a client's inbox, which numbers its requests. The broker tells clients apart by the rest.
func (s *sealer) sign(reply []byte) []byte {
	if bytes.Count(reply, []byte(".")) > 1 {
		reply = reply[:bytes.LastIndexByte(reply, '.')+1]
	}
	if s.signature == nil || !bytes.Equal(reply, s.inbox) {
		mac := hmac.New(sha256.New, s.key)
		mac.Write(reply)
		s.inbox, s.signature = append(s.inbox[:0], reply...), hex.AppendEncode(s.signature[:0], mac.Sum(nil)[:sealLength/2])
	}
	return s.signature
}

func (s *sealer) seal(out, reply []byte) []byte {
	return append(append(append(append(out, s.prefix...), s.sign(reply)...), '.'), reply...)
}

// open returns the reply subject that was sealed. Any other subject it returns as it is, with false.
func (s *sealer) open(subject []byte) ([]byte, bool) {
	if sealed, is := bytes.CutPrefix(subject, []byte(s.prefix)); is {
		if signature, reply, _ := bytes.Cut(sealed, []byte(".")); hmac.Equal(signature, s.sign(reply)) {
			return reply, true
		}
	}
	return subject, false
}
