package wire

import "time"

// AgreementSubject takes the Named of a commitment and answers with an Agreement.
const AgreementSubject = AdminPrefix + "sites.agreement"

// The requests by which an admin changes a commitment.
const (
	EndCommitmentSubject = AdminPrefix + "sites.end"     // Named → Empty
	RepriceSubject       = AdminPrefix + "sites.reprice" // Reprice → Empty
)

// Reprice gives a commitment another price, in credits an hour.
type Reprice struct {
	ID    string   `json:"id"`
	Price *float64 `json:"price"`
}

// An Agreement is a commitment as a WS-Agreement document.
type Agreement struct {
	Document string `json:"document"`
}

// SitesSection names the SitesStatus in Status.Sections.
const SitesSection = "sites"

// SitesStatus is a site's view of the others. Only an admin sees more than the paths.
type SitesStatus struct {
	Links []LinkStatus `json:"links"`
	Paths []PathStatus `json:"paths"`
	// Boundary has what each site may have of this one: those with an entry, "*", and the others in reach.
	Boundary []BoundStatus `json:"boundary,omitempty"`
	// Given and Held count the commitments to and from other sites. Commitments lists as many as fit.
	Given       int                `json:"given"`
	Held        int                `json:"held"`
	Commitments []CommitmentStatus `json:"commitments"`
	// Consumers counts this site's interests that other sites serve.
	Consumers int `json:"consumers"`
	// Negotiations counts those that this site's interests began, by outcome.
	Negotiations map[string]uint64 `json:"negotiations,omitempty"`
	Peers        []PeerStatus      `json:"peers,omitempty"`
	// DurableGaps counts the times that durable interests lost messages of another site. The log has each reason.
	DurableGaps uint64 `json:"durable_gaps"`
}

// BoundStatus is what one site may have of this one.
type BoundStatus struct {
	Site string `json:"site"`
	// See is empty if it may have all events. Open lists what it may have besides.
	See  string   `json:"see,omitempty"`
	Open []string `json:"open"`
	// Credit, if set, is the most that it may owe, and Owes is what the ledger has.
	Credit *float64 `json:"credit,omitempty"`
	Owes   float64  `json:"owes"`
}

// CommitmentStatus describes a feed on one link.
type CommitmentStatus struct {
	ID string `json:"id"`
	// Provider sends the feed to Consumer. One of them is this site.
	Provider string `json:"provider"`
	Consumer string `json:"consumer"`
	// Path runs from the origin to the consumer.
	Path []string `json:"path"`
	// Kind is complete, thinned or retained.
	Kind   string    `json:"kind"`
	Filter string    `json:"filter"`
	Per    []string  `json:"per,omitempty"`
	Terms  Agreed    `json:"terms"`
	Since  time.Time `json:"since"`
	// PaidWith, if set, is the commitment under the same offer whose price covers this one too.
	PaidWith string `json:"paid_with,omitempty"`
	// Lapses is set while the consumer is cut off.
	Lapses time.Time `json:"lapses,omitzero"`
	// Sharers counts the interests and commitments that a held feed serves. SharedBy names the first few.
	Sharers  int      `json:"sharers,omitempty"`
	SharedBy []string `json:"shared_by,omitempty"`
	Breaches uint64   `json:"breaches"`
}

// PeerStatus totals the feeds between this site and a neighbour.
type PeerStatus struct {
	Site             string `json:"site"`
	MessagesSent     uint64 `json:"messages_sent"`
	MessagesReceived uint64 `json:"messages_received"`
	// Proposals counts the steps of negotiations sent to the peer.
	Proposals uint64 `json:"proposals"`
	// Late batches and Lost messages are breaches by this site; Excess messages, over an agreed rate, are the peer's.
	Late   uint64 `json:"late"`
	Lost   uint64 `json:"lost"`
	Excess uint64 `json:"excess"`
	// Earned and Spent are in credits.
	Earned float64 `json:"earned"`
	Spent  float64 `json:"spent"`
}
