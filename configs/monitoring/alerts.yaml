# Alert rules for Prometheus. They expect the job "coppice", and a label "site" on the targets if there are several sites.
groups:
  - name: coppice-broker
    rules:
      - alert: CoppiceDown
        expr: up{job="coppice"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The broker does not answer on its HTTP address
          description: Read its log. It also answers 503 while it starts or stops.
      - alert: CoppiceDroppingMessages
        expr: increase(coppice_messages_dropped_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages found the queue of {{ $labels.space }} full, and were dropped
          description: They came through another server, which cannot be slowed. Publish on credit or to the broker itself, or raise limits.queue.
      - alert: CoppiceSorterSaturated
        expr: rate(coppice_sorter_busy_seconds_total[5m]) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The sorter of {{ $labels.space }} is busy nearly all the time
          description: Add a node, or look for costly filters with coppice status.
      - alert: CoppiceRejectingMessages
        expr: rate(coppice_messages_rejected_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Messages that cannot be read keep arriving
          description: Subscribe to coppice.rejected to see them and the reasons.
      - alert: CoppiceFilterSuspended
        expr: increase(coppice_filters_suspended_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A filter was suspended for its cost
          description: coppice status names it. Simplify it, or raise limits.steps.
      - alert: CoppiceSubscriberCutOff
        expr: increase(coppice_subscribers_cut_off_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A slow subscriber was disconnected
          description: coppice status names it. Give it a narrower filter, a --rate or a durable interest.
      - alert: CoppiceRequestsFailing
        expr: increase(coppice_api_requests_total{code="500"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests to {{ $labels.subject }} failed inside the broker
          description: Its log has the details.
      - alert: CoppicePolicyStopped
        expr: coppice_policies_stopped > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A policy of the {{ $labels.space }} tree is held or disabled
          description: coppice tree says why. Delivery is unaffected.
  - name: coppice-retention
    rules:
      - alert: CoppiceDiskFull
        expr: coppice_retention_disk_full == 1
        labels: {severity: critical}
        annotations:
          summary: Publishes are refused because the disk is full
          description: Free some space, or shorten --retain.
      - alert: CoppiceRetentionLostMessages
        expr: increase(coppice_retention_expired_total[5m]) > 0 or increase(coppice_retention_outran_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages expired before they were sorted, or could not be stored
          description: Lengthen --retain, and have publishers wait for acknowledgements.
      - alert: CoppiceDurableSortingBehind
        expr: coppice_durable_lag_messages > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Sorting into durable interests is behind the inbox
          description: Check the speed of the disk.
      - alert: CoppiceDurableBacklogOld
        expr: coppice_durable_oldest_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The durable interest {{ $labels.name }} has messages over 15 minutes old
          description: Start or add workers. Once it is full, it loses what leaves the retained stream.
      - alert: CoppiceDurableInterestFull
        expr: increase(coppice_durable_dropped_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: A durable interest is full, and dropped messages
          description: coppice interest ls names it. Add workers, or raise its quota.
      - alert: CoppiceDeadLetters
        expr: increase(coppice_durable_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages were terminated, or reached a delivery limit
          description: coppice interest dead NAME lists them, and coppice interest redrive NAME gives them back.
  - name: coppice-nodes
    rules:
      - alert: CoppiceNoLeaseHolder
        expr: sum by (job, site) (coppice_lease_held) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node holds the lease
          description: Durable sorting, links, objects and the market wait until a majority of the nodes is up.
      - alert: CoppiceNodeMissing
        expr: coppice_cluster_nodes < max_over_time(coppice_cluster_nodes[6h])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node of the cluster is out of reach
          description: coppice status lists those in reach.
      - alert: CoppiceDetached
        expr: coppice_attached_servers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The attached NATS is out of reach
          description: What is published there meanwhile is not sorted.
  - name: coppice-sites
    rules:
      - alert: CoppiceLinkDown
        expr: coppice_link_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The link to {{ $labels.peer }} is down
          description: coppice status gives the reason.
      - alert: CoppiceTermsBreached
        expr: increase(coppice_feed_breaches_total[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Feeds with {{ $labels.peer }} break their terms ({{ $labels.kind }})
          description: Raise the cap of the link, or ask for a lower rate or a longer delay.
      - alert: CoppiceDurableFeedGap
        expr: increase(coppice_feed_durable_gaps_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Durable interests lost messages of another site
          description: The log has the reason. Lengthen --retain at that site.
      - alert: CoppiceObjectQuotaNearlyFull
        expr: coppice_object_held_bytes / (coppice_object_quota_bytes > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Objects fill over 90% of their quota
          description: Raise objects.quota, or follow less.
      - alert: CoppiceObjectsPending
        expr: coppice_object_pending > 0 and rate(coppice_object_received_bytes_total[30m]) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Objects are wanted, and none is arriving
          description: coppice object status says what each is waiting for.
      - alert: CoppiceSourceHeldUp
        expr: coppice_source_waiting == 1 or increase(coppice_source_gaps_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The stream {{ $labels.stream }} is not being taken in, or dropped messages unread
          description: coppice status gives the reason.
      - alert: CoppiceViewNotWhole
        expr: coppice_view_whole == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The view {{ $labels.name }} is incomplete or suspended
          description: coppice view ls gives the reason.
      - alert: CoppiceObjectDamaged
        expr: increase(coppice_object_corrupt_chunks_total[1h]) > 0 or increase(coppice_object_refused_manifests_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A chunk failed its hash, or a manifest its signature
          description: The log names the site. If it is this one, check the disk.
      - alert: CoppiceMarketJobsWaiting
        expr: min_over_time(coppice_market_open{kind="jobs"}[15m]) > 100
        labels: {severity: warning}
        annotations:
          summary: Sellers are behind with their jobs
          description: coppice market tasks shows the backlog of each offer.
