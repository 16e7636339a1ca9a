package filter

// advance moves a cursor on and pays for what it read.
func (e *evaluator) advance(c *cursor) bool {
	from := c.at
	return e.next(c) && e.spend(1+(c.at-from)/bytesPerStep)
}

// member returns v[key]. A negative index counts from the end.
func (e *evaluator) member(v, key Value) Value {
	var found Value
	if key.isText() && v.kind == Object && (v.isMessage() || !v.xml && !v.isBinary()) {
		switch {
		case !e.spend(2 + len(v.text)/bytesPerStep):
		case v.isMessage():
			found = e.protobufMember(v, key.text)
		default:
			e.jsonMember(v.text, 0, key.text, &found)
		}
		return found
	}
	// What is built for the values that are passed over is given back, or a long filter would build it again and again.
	made := len(e.scratch)
	if key.isText() {
		for members := e.members(v); e.advance(&members); e.scratch = e.scratch[:made] {
			if members.key == key.text {
				found, made = members.value, len(e.scratch)
			}
		}
		return found
	}
	index, ok := key.Int()
	if !ok || !v.isList() {
		return found
	}
	if index < 0 {
		for items := e.items(v); e.advance(&items); e.scratch = e.scratch[:made] {
			index++
		}
	}
	for items := e.items(v); index >= 0 && e.advance(&items); index-- {
		if index == 0 {
			return items.value
		}
		e.scratch = e.scratch[:made]
	}
	return found
}

// object returns the members of v, with the last of duplicate keys.
func (e *evaluator) object(v Value) map[string]Value {
	object := map[string]Value{}
	if v.isMessage() && !e.spend(len(v.text)/bytesPerStep) {
		return object
	}
	for members := e.members(v); e.spend(8) && e.advance(&members); {
		object[members.key] = members.value
	}
	return object
}

// each tests the condition of any, all or count on each item, until visit
// returns false. It returns false if there is no array.
func (e *evaluator) each(n *node, visit func(Truth) bool) bool {
	outer := e.item
	defer func() { e.item = outer }()
	if list := n.args[0]; list.op == opList {
		for _, item := range list.args {
			e.item = outer
			if e.item = e.value(item); !visit(e.test(n.args[1])) || e.exhausted() {
				break
			}
		}
		return true
	}
	array := e.value(n.args[0])
	for items := e.items(array); e.advance(&items); {
		made := len(e.scratch)
		e.item = items.value
		t := e.test(n.args[1])
		e.scratch = e.scratch[:made]
		if !visit(t) {
			break
		}
	}
	return array.isList()
}

// quantify treats any as || over the items, and all as &&.
func (e *evaluator) quantify(n *node) Truth {
	decisive := truth(n.op == opAny)
	result := -decisive
	isArray := e.each(n, func(t Truth) bool {
		if t != -decisive {
			result = t
		}
		return t != decisive
	})
	return pick(isArray, result, Unknown)
}

func (e *evaluator) count(n *node) Value {
	var count int64
	isArray := e.each(n, func(t Truth) bool {
		if t == True {
			count++
		}
		return true
	})
	return pick(isArray, IntValue(count), Value{})
}

// in is the equalities of v with each item, joined by ||.
func (e *evaluator) in(v Value, list *node) Truth {
	if v.isNil() {
		return Unknown
	}
	result := False
	if list.op == opList {
		for i := 0; i < len(list.args) && result != True && e.spend(1); i++ {
			result = max(result, e.equalValues(v, e.value(list.args[i])))
		}
		return result
	}
	array := e.value(list)
	if !array.isList() {
		return Unknown
	}
	made := len(e.scratch)
	for items := e.items(array); result != True && e.advance(&items); e.scratch = e.scratch[:made] {
		result = max(result, e.equalValues(v, items.value))
	}
	return result
}

func (e *evaluator) equal(a, b *node) Truth {
	switch {
	case b.op == opList:
		return e.equalsList(e.value(a), b)
	case a.op == opList:
		return e.equalsList(e.value(b), a)
	}
	return e.equalValues(e.value(a), e.value(b))
}

func (e *evaluator) equalValues(a, b Value) Truth {
	if a.kind == b.kind && (a.kind == Array || a.kind == Object) {
		return truth(e.same(a, b))
	}
	c, ok := e.compare(a, b)
	return pick(ok, truth(c == 0), Unknown)
}

func (e *evaluator) equalsList(v Value, list *node) Truth {
	if !v.isList() {
		return Unknown
	}
	items := e.items(v)
	for _, want := range list.args {
		if !e.advance(&items) {
			return False
		}
		if want.op == opList && e.equalsList(items.value, want) != True || want.op != opList && !e.same(items.value, e.value(want)) {
			return False
		}
	}
	return truth(!e.advance(&items))
}

// same compares what arrays and objects hold, where null is the same as null
// and values of different types simply differ.
func (e *evaluator) same(a, b Value) bool {
	switch {
	case a.kind == Array && b.kind == Array:
		left, right := e.items(a), e.items(b)
		for e.advance(&left) {
			if !e.advance(&right) || !e.same(left.value, right.value) {
				return false
			}
		}
		return !e.advance(&right)
	case a.kind == Object && b.kind == Object:
		left, right := e.object(a), e.object(b)
		for key, v := range left {
			if !e.same(v, right[key]) {
				return false
			}
		}
		return len(left) == len(right)
	}
	c, ok := e.compare(a, b)
	return ok && c == 0 || a.kind == Null && b.kind == Null
}
