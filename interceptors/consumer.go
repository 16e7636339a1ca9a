package interceptors

import "github.com/coppice-mq/coppice/client"

// A Consumer interceptor sees each delivery before the subscribing program does. It may point the message's Header or
// Payload at new values, or report false to skip it.
//
// Migration is the first consumer interceptor of every subscription, and is part of the client. So a Consumer sees each
// matching message once and in order, and never a marker.
type Consumer func(m *client.Message) bool

// Consume is the subscription option that puts consumer interceptors after migration, in this order.
func Consume(chain ...Consumer) client.Option {
	return client.Intercept(func(m *client.Message) bool {
		for _, intercept := range chain {
			if !intercept(m) {
				return false
			}
		}
		return true
	})
}
