//! The layer for HTTP and gRPC, which refuses with a response.

mod body;
mod refusal;
mod request_pool;
mod response;
mod service;
mod slot;
mod timed_slot;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use tower_layer::Layer;

pub use self::body::HttpLimitBody;
pub use self::service::{HttpLimit, HttpLimitFuture};
pub use self::slot::Slot;
use crate::{Pool, SubmitError};

/// How long a request waits for a pool that sets no bound of its own.
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(1);

/// Makes each HTTP or gRPC request hold a slot of a pool while the inner service handles it.
///
/// The service keeps the inner error type, so axum and tonic need no error-handling layer. A
/// refusal is a 503 with `Retry-After: 1`. For a gRPC or gRPC-Web request it is `UNAVAILABLE` if the
/// pool is closed, and otherwise `RESOURCE_EXHAUSTED`, with `grpc-retry-pushback-ms: 1000`.
///
/// A request waits at most 1 s, unless its pool has a bound in time: [`codel`](crate::Builder::codel)
/// or any explicit [`max_wait`](crate::Builder::max_wait). The inner service must be `Clone`.
///
/// ```
/// use axum::{Router, routing::get};
/// use formic::{Pool, middleware::HttpLimitLayer};
///
/// let limit = HttpLimitLayer::new(Pool::new(64)).bypass(|parts| parts.uri.path() == "/health");
/// let app: Router = Router::new()
///     .route("/", get(async || "at most 64 at once"))
///     .route("/health", get(async || "ok"))
///     .layer(limit);
/// ```
#[derive(Clone)]
pub struct HttpLimitLayer {
    settings: Arc<Settings>,
}

type RequestHook<Answer> = Arc<dyn Fn(&Parts) -> Answer + Send + Sync>;
type OverloadIf = Arc<dyn Fn(&http::response::Parts) -> bool + Send + Sync>;
type OnReject = Arc<dyn Fn(SubmitError, &Parts) -> Response<Bytes> + Send + Sync>;

#[derive(Clone)]
struct Settings {
    pool: Pool,
    /// Where the layer was made.
    location: &'static Location<'static>,
    select: Option<RequestHook<Option<Pool>>>,
    bypass: Option<RequestHook<bool>>,
    hold_through_body: Option<Duration>,
    expose_slot: bool,
    overload_if: Option<OverloadIf>,
    on_reject: OnReject,
}

impl AsRef<Pool> for Settings {
    #[inline]
    fn as_ref(&self) -> &Pool {
        &self.pool
    }
}

impl HttpLimitLayer {
    /// A layer whose requests take the slots of `pool`.
    /// [`Pool::holders`] gives this call as their location.
    #[track_caller]
    pub fn new(pool: Pool) -> Self {
        let settings = Settings {
            pool,
            location: Location::caller(),
            select: None,
            bypass: None,
            hold_through_body: None,
            expose_slot: false,
            overload_if: None,
            on_reject: Arc::new(refusal::respond),
        };
        Self { settings: Arc::new(settings) }
    }

    /// Picks the pool for each request: a tenant's [key](Pool::keyed), a
    /// [priority](Pool::with_priority), a [weight](Pool::with_weight). `None` means the layer's own.
    ///
    /// ```
    /// use formic::{Pool, middleware::HttpLimitLayer};
    ///
    /// let pool = Pool::new(64);
    /// let tenants = pool.keyed(8);
    /// let limit = HttpLimitLayer::new(pool)
    ///     .select(move |parts| Some(tenants.get(parts.headers.get("x-tenant")?.clone())));
    /// ```
    #[must_use]
    pub fn select(self, select: impl Fn(&Parts) -> Option<Pool> + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.select = Some(Arc::new(select)))
    }

    /// Lets the requests for which `bypass` is true skip the limit, even when the pool is closed.
    /// They are not counted, and [`select`](Self::select) is not asked about them.
    #[must_use]
    pub fn bypass(self, bypass: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.bypass = Some(Arc::new(bypass)))
    }

    /// Keeps the slot until the response body ends or is dropped, or until `max` after the handler
    /// returned, even if the client has stopped reading. The body itself goes on past `max`.
    /// `Duration::MAX` is no bound. A body also ends with the last byte of its `Content-Length`.
    ///
    /// Without this, the slot is free as soon as the handler returns. With it, each response that
    /// has a body costs an allocation and, if `max` is a bound, a timer task on the current runtime.
    #[must_use]
    pub fn hold_through_body(self, max: Duration) -> Self {
        self.with(|settings| settings.hold_through_body = Some(max))
    }

    /// Puts a [`Slot`] in the extensions of each request that does not [`bypass`](Self::bypass) the
    /// limit. The slot is then free only once the request is done and every clone is dropped.
    ///
    /// Without this, an upgraded connection such as a WebSocket holds no slot. With it, each request
    /// allocates.
    ///
    /// ```
    /// use axum::extract::WebSocketUpgrade;
    /// use axum::{Extension, Router, response::Response, routing::any};
    /// use formic::Pool;
    /// use formic::middleware::{HttpLimitLayer, Slot};
    ///
    /// async fn chat(Extension(slot): Extension<Slot>, upgrade: WebSocketUpgrade) -> Response {
    ///     upgrade.on_upgrade(async move |mut socket| {
    ///         while let Some(Ok(_message)) = socket.recv().await {}
    ///         drop(slot);
    ///     })
    /// }
    ///
    /// let limit = HttpLimitLayer::new(Pool::new(1000)).expose_slot();
    /// let app: Router = Router::new().route("/chat", any(chat)).layer(limit);
    /// ```
    #[must_use]
    pub fn expose_slot(self) -> Self {
        self.with(|settings| settings.expose_slot = true)
    }

    /// Treats each response of the inner service for which `is_overload` is true as a call of
    /// [`report_overload`](crate::report_overload). It is called only if the pool is
    /// [`adaptive`](crate::Builder::adaptive).
    ///
    /// ```
    /// use formic::{Pool, middleware::HttpLimitLayer};
    /// use http::StatusCode;
    ///
    /// let pool = Pool::builder(4).adaptive(1..=100).build()?;
    /// let limit = HttpLimitLayer::new(pool)
    ///     .overload_if(|response| response.status == StatusCode::TOO_MANY_REQUESTS);
    /// # Ok::<_, formic::ConfigError>(())
    /// ```
    #[must_use]
    pub fn overload_if(
        self,
        is_overload: impl Fn(&http::response::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.overload_if = Some(Arc::new(is_overload)))
    }

    /// Makes the response to each refused request, gRPC requests included. The layer still
    /// leaves out the body for a `HEAD`, and adds `Connection: close` for an HTTP/1 upload.
    ///
    /// ```
    /// use formic::{Pool, middleware::HttpLimitLayer};
    /// use http::{Response, StatusCode};
    ///
    /// let limit = HttpLimitLayer::new(Pool::new(64)).on_reject(|reason, _parts| {
    ///     let mut response = Response::new(reason.to_string().into());
    ///     *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    ///     response
    /// });
    /// ```
    #[must_use]
    pub fn on_reject(
        self,
        respond: impl Fn(SubmitError, &Parts) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.with(|settings| settings.on_reject = Arc::new(respond))
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }
}

impl<S> Layer<S> for HttpLimitLayer {
    type Service = HttpLimit<S>;

    #[inline]
    fn layer(&self, inner: S) -> HttpLimit<S> {
        HttpLimit { inner, layer: self.clone() }
    }
}

impl fmt::Debug for HttpLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpLimitLayer")
            .field("pool", &self.settings.pool)
            .field("hold_through_body", &self.settings.hold_through_body)
            .field("expose_slot", &self.settings.expose_slot)
            .finish_non_exhaustive()
    }
}
