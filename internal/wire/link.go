package wire

// SiteToken spells a site's name as one subject token. A link runs on
// coppice.link.<token of the dialling site>.<link id>.<hello|up|down>.
func SiteToken(site string) string { return OwnerToken(site) }

// LinkStatus describes a link that is up, or a peer that is being dialled.
type LinkStatus struct {
	// Site is the peer's name, empty until it has answered once.
	Site string `json:"site,omitempty"`
	// URL is set where this site dials. It carries no credentials.
	URL string `json:"url,omitempty"`
	Up  bool   `json:"up"`
	// Reason says why the link last went down or was refused.
	Reason  string  `json:"reason,omitempty"`
	Version int     `json:"version,omitempty"`
	CostMS  float64 `json:"cost_ms,omitempty"`
	// Cap is the most bytes a second in each direction; 0 is no cap.
	Cap int64 `json:"cap,omitempty"`
	// The counters cover every link to this peer since the broker started.
	BytesSent     uint64 `json:"bytes_sent"`
	BytesReceived uint64 `json:"bytes_received"`
	Drops         uint64 `json:"drops"`
	// Stopped counts the peer's messages and requests that a boundary turned back.
	Stopped uint64 `json:"stopped,omitempty"`
}

// PathStatus is the cheapest way from this site to another.
type PathStatus struct {
	Site   string   `json:"site"`
	Path   []string `json:"path"`
	CostMS float64  `json:"cost_ms"`
}
