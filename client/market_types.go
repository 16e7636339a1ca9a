package client

import "github.com/coppice-mq/coppice/internal/wire"

// What the market's calls take and return.
type (
	// Credits is money, in whole cents.
	Credits = wire.Credits
	// A MarketPost describes a task to launch.
	MarketPost = wire.MarketPost
	// A MarketView is a table as its seller publishes it.
	MarketView = wire.MarketView
	// A MarketColumn is one item of a view.
	MarketColumn = wire.MarketColumn
	// A MarketReference names the column that a foreign key refers to.
	MarketReference = wire.MarketReference
	// A MarketTask is a request or an offer.
	MarketTask = wire.MarketTask
	// A MarketQuote is what a request would buy now.
	MarketQuote = wire.MarketQuote
	// MarketPlain is how a question in plain language was read.
	MarketPlain = wire.MarketPlain
	// A MarketPlan is the way in which a quote or a deal answers a request.
	MarketPlan = wire.MarketPlan
	// A MarketSale is one seller's part in a MarketPlan.
	MarketSale = wire.MarketSale
	// A MarketDeal is one step of a request, assigned to its sellers.
	MarketDeal = wire.MarketDeal
	// A MarketList selects tasks, deals or accounts.
	MarketList = wire.MarketList
	// A MarketPoll asks for an offer's next jobs.
	MarketPoll = wire.MarketPoll
	// MarketJobs answers a MarketPoll.
	MarketJobs = wire.MarketJobs
	// A MarketJob is the part of a query that one seller runs.
	MarketJob = wire.MarketJob
	// A MarketTable is one view that a job reads.
	MarketTable = wire.MarketTable
	// A MarketField is a column of one of a job's tables.
	MarketField = wire.MarketField
	// A MarketJoin ties a table to an earlier one.
	MarketJoin = wire.MarketJoin
	// A MarketCondition limits the rows of a table.
	MarketCondition = wire.MarketCondition
	// A MarketAccount is what someone can spend, has on hold and owes.
	MarketAccount = wire.MarketAccount
	// A MarketPosting is one change to an account.
	MarketPosting = wire.MarketPosting
	// A MarketEntry is a definition in the catalogue.
	MarketEntry = wire.MarketEntry
	// MarketCatalogue is what is on offer, and how words are read.
	MarketCatalogue = wire.MarketCatalogue
	// A MarketItem is one column on offer.
	MarketItem = wire.MarketItem
	// MarketStats sums up the market.
	MarketStats = wire.MarketStats
	// A MarketTopic counts the requests for one item.
	MarketTopic = wire.MarketTopic
	// MarketBooks are the totals of all accounts.
	MarketBooks = wire.MarketBooks
	// A MarketTrader is one participant's totals.
	MarketTrader = wire.MarketTrader
	// A MarketLog selects events.
	MarketLog = wire.MarketLog
	// A MarketEvent is a line of the market's log.
	MarketEvent = wire.MarketEvent
)
