package broker

import "context"

// SitesConfig says what this site offers to the sites that it is linked with.
type SitesConfig struct{}

type sitesState struct{}

func (c Config) checkSites() error { return nil }

func (b *Broker) startSites(context.Context) error { return nil }
