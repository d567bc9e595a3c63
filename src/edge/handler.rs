//! One request, from its head to its answer.

use std::time::{SystemTime, UNIX_EPOCH};

use actix_web::dev::Payload;
use actix_web::http::header::{self, HeaderMap};
use actix_web::http::{ConnectionType, StatusCode};
use actix_web::{HttpRequest, HttpResponse};
use hookgate_core::envelope::Effect;
use hookgate_core::source::{Event, Headers, Received, Reply, Request};
use hookgate_core::throttle::Throttle;
use hookgate_kafka::{Message, Receipt};
use tokio::time::{Instant, timeout_at};

use super::connection::Evicted;
use super::rejection::Rejection;
use super::route::{Route, normalized};
use super::{Edge, address, body};

/// What an event costs in memory besides its body, which tells in a batch of small ones.
const EVENT_OVERHEAD_BYTES: usize = 1024;

struct RequestHeaders<'a>(&'a HeaderMap);

impl Headers for RequestHeaders<'_> {
    fn values(&self, lowercase_name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.get_all(lowercase_name).map(|value| value.as_bytes())
    }
}

impl Edge {
    pub(super) async fn answer(&self, request: &HttpRequest, mut payload: Payload) -> HttpResponse {
        let mut response = match self.routes.get(normalized(request.path())) {
            Some(route) => {
                self.receive(route, request, &mut payload).await.unwrap_or_else(|rejection| {
                    route.metrics.rejected(&rejection);
                    rejection.response(Some(&route.source))
                })
            }
            None => {
                self.metrics.unknown_source.inc();
                Rejection::UnknownSource.response(None)
            }
        };
        // Senders that keep their connections move on before this edge closes them, and strangers
        // cannot sit on the connections that honest senders need.
        if self.shutdown.is_requested() || response.status().is_client_error() {
            response.head_mut().set_connection_type(ConnectionType::Close);
        }
        response
    }

    async fn receive(
        &self,
        route: &Route,
        http: &HttpRequest,
        payload: &mut Payload,
    ) -> Result<HttpResponse, Rejection> {
        if let Some(allow) = &route.allow {
            let forwarded_for = http.headers().get_all(header::X_FORWARDED_FOR);
            let sender = http.peer_addr().and_then(|peer| {
                let forwarded_for = forwarded_for.map(|value| value.as_bytes());
                address::sender(peer.ip(), forwarded_for, &self.trusted_proxies)
            });
            if !sender.is_some_and(|sender| allow.covers(sender)) {
                return Err(Rejection::AddressNotAllowed(sender));
            }
        }
        let began = Instant::now();
        let head = Request {
            method: http.method().as_str(),
            target: http.uri().path_and_query().map_or("/", |target| target.as_str()),
            headers: &RequestHeaders(http.headers()),
            body: &[],
            received_us: SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_micros() as i64,
        };
        let length = http.headers().get(header::CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.trim().parse().ok());
        if length > Some(route.topics.max_body) {
            return Err(Rejection::TooLarge);
        }
        route.source.screen(&head).map_err(Rejection::Refused)?;

        let read = body::read(payload, length, route.topics.max_body, &self.budget);
        let body =
            timeout_at(began + self.body_timeout, read).await.map_err(|_| Rejection::TooSlow)?;
        let is_evicted = || http.conn_data::<Evicted>().is_some_and(|evicted| evicted.0.get());
        let body =
            body.map_err(|rejection| if is_evicted() { Rejection::Full } else { rejection })?;
        let (mut events, reply) = match route
            .source
            .receive(&Request { body: &body, ..head })
            .map_err(Rejection::Refused)?
        {
            Received::Handshake(reply) => {
                route.metrics.handshakes.inc();
                return Ok(response_of(&reply));
            }
            Received::Events { events, secret, reply } => {
                route.metrics.secret_matches[secret].inc();
                (events, reply)
            }
        };
        // Only now, so that strangers cannot use up the provider's share.
        if let Some(limiter) = &route.limiter {
            limiter.admit(Instant::now().into_std()).map_err(Rejection::RateLimited)?;
        }
        if let Some(api) = &route.api {
            events.iter_mut().for_each(|event| api.demote(&mut event.envelope));
        }
        let _share = self
            .budget
            .share(events.iter().map(|event| event.body.len() + EVENT_OVERHEAD_BYTES).sum())?;
        self.make_durable(route, &events, began).await?;

        route.metrics.stored(&events, head.received_us);
        if let Some(Effect::Unparseable(reason)) =
            events.first().map(|event| &event.envelope.effect)
            && events.len() == 1
        {
            return Err(Rejection::Unparseable(reason.to_string()));
        }
        route.metrics.accepted(began.elapsed());
        Ok(response_of(reply))
    }

    async fn make_durable(
        &self,
        route: &Route,
        events: &[Event<'_>],
        began: Instant,
    ) -> Result<(), Rejection> {
        static THROTTLE: Throttle = Throttle::new();
        let spool = self.spool.as_ref().filter(|_| route.spools);
        // A slow upload has used up its sender's patience, but its event is still worth storing.
        let now = Instant::now();
        let deadline = (began + route.deadline).max(now + route.deadline / 4);
        let kafka_deadline = match spool {
            Some(spool) if spool.has_room() => now + route.wait_before_spooling(),
            _ => deadline,
        };
        let failure = match self.produce(route, events) {
            None => "no broker answers".into(),
            Some(receipt) => match timeout_at(kafka_deadline, receipt.confirmed()).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no confirmation in time".into(),
            },
        };
        if THROTTLE.allows() {
            let (source, event_id) = (&route.topics.source, &*events[0].envelope.event_id);
            tracing::warn!(
                source,
                event_id,
                spooling = spool.is_some(),
                "Kafka did not take an event: {failure}"
            );
        }
        let spool = spool.ok_or(Rejection::KafkaUnavailable)?;
        match timeout_at(
            deadline.max(Instant::now() + route.deadline / 8),
            spool.keep(route, events),
        )
        .await
        {
            Ok(true) => Ok(()),
            _ => Err(Rejection::SpoolUnavailable),
        }
    }

    fn produce(&self, route: &Route, events: &[Event<'_>]) -> Option<Receipt> {
        self.link.with_pool(|pool, spreads| {
            let receipt = Receipt::default();
            let messages = events
                .iter()
                .map(|event| Message::raw(&route.topics, spreads, &event.envelope, &event.body));
            pool.send(messages, &receipt);
            receipt
        })
    }
}

fn response_of(reply: &Reply) -> HttpResponse {
    let status = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::OK);
    let mut response = HttpResponse::build(status);
    if let Some(content_type) = &reply.content_type {
        // A handshake echoes its sender's text, which no browser may take for a page.
        response
            .content_type(&content_type[..])
            .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    }
    for (name, value) in &reply.headers {
        response.insert_header((&name[..], &value[..]));
    }
    response.body(reply.body.clone())
}
