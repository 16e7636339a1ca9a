package filter

import (
	"net/netip"
	"strings"
)

// An address is spelled as its version and then a character for each bit. A network is then a prefix, which the index and
// Implies already know.

const addressSteps = 16

var (
	cidr = &function{
		name: "cidr", result: Bool, callAll: (*evaluator).cidr, prepare: (*parser).readNetworks,
		takes: []parameter{{"ip", textual}, {"network", textual}},
	}
	// addressBits is for the index, and has no name in a filter.
	addressBits = &function{name: "$bits", result: String, call: func(e *evaluator, v Value) Value {
		address, ok := e.address(v)
		if !ok {
			return Value{}
		}
		start := len(e.scratch)
		e.scratch = appendBits(e.scratch, netip.PrefixFrom(address, address.BitLen()))
		return e.built(start)
	}}
)

func appendBits(out []byte, network netip.Prefix) []byte {
	bytes, first := network.Addr().As16(), 128-network.Addr().BitLen()
	out = append(out, pick[byte](network.Addr().Is4(), '4', '6'))
	for i := first; i < first+network.Bits(); i++ {
		out = append(out, '0'+bytes[i/8]>>(7-i%8)&1)
	}
	return out
}

// longestAddress leaves room for a zone and for spaces.
const longestAddress = 100

func parseAddress(text string) (netip.Addr, bool) {
	if len(text) > longestAddress {
		return netip.Addr{}, false
	}
	address, err := netip.ParseAddr(strings.TrimSpace(text))
	return address.WithZone("").Unmap(), err == nil
}

// parseNetwork takes a lone address for a network of one.
func parseNetwork(text string) (netip.Prefix, bool) {
	if len(text) > longestAddress || !strings.Contains(text, "/") {
		address, ok := parseAddress(text)
		return netip.PrefixFrom(address, address.BitLen()), ok
	}
	network, err := netip.ParsePrefix(strings.TrimSpace(text))
	if network.Addr().Is4In6() && network.Bits() >= 96 {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-96)
	}
	return network.Masked(), err == nil
}

func (e *evaluator) address(v Value) (netip.Addr, bool) {
	if !v.isText() || !e.spend(addressSteps) {
		return netip.Addr{}, false
	}
	return parseAddress(v.text)
}

func (e *evaluator) cidr(n *node) Value {
	address, isAddress := e.address(e.value(n.args[0]))
	v := e.value(n.args[1])
	if !isAddress || !v.isText() {
		return Value{}
	}
	network, isNetwork := parseNetwork(v.text)
	return pick(isNetwork, BoolValue(network.Contains(address)), Value{})
}

// readNetworks checks a literal network. A list of them means the calls joined by ||.
func (p *parser) readNetworks(n *node) *node {
	switch arg := n.args[1]; {
	case arg.op == opList && len(arg.args) > 0:
		if len(arg.args)*len(n.args[0].String()) > 8*len(p.src) {
			p.fail(n.pos, "this address is too intricate to test against each of so many networks", "write any([...], cidr(ADDRESS, #))")
		}
		calls := make([]*node, len(arg.args))
		for i, network := range arg.args {
			calls[i] = p.apply(n.fn, n.args[0], network)
		}
		return join(opOr, calls)
	case arg.op == opConst:
		network, ok := parseNetwork(arg.value.text)
		if !ok {
			p.fail(arg.pos, brief(arg.String())+" is not a network", `write one such as "10.0.0.0/8" or "2001:db8::/32"`)
		}
		n.args[1] = constant(StringValue(network.String()), arg.pos)
	}
	return n
}

// networkTerm returns a call of cidr with a literal network as a test of a prefix.
func networkTerm(n *node, negated bool) (Term, bool) {
	if n.op != opCall || n.fn != cidr || n.args[1].op != opConst {
		return Term{}, false
	}
	network, _ := parseNetwork(n.args[1].value.text) // the parser has checked it
	return setTerm(callOf(addressBits, n.args[0]), String, []Range{prefixRange(string(appendBits(nil, network)))}, negated), true
}
