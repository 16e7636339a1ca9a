package access

func (p *Policy) HasRoles() bool { return len(p.callers) > 0 }
