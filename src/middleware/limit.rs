//! The layer for any request type.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::BoxError;
use super::backpressure::BackpressureLayer;
use super::call::Call;
use super::request_pool::RequestPool;
use crate::Pool;

/// Makes each request hold a slot of a pool while the inner service handles it.
///
/// The service's error is a `Box<dyn Error + Send + Sync>`, and a refusal downcasts to
/// [`SubmitError`](crate::SubmitError). A request waits for as long as the pool allows, which by
/// default is without bound. The inner service must be `Clone`.
///
/// ```
/// use formic::{Pool, SubmitError, middleware::LimitLayer};
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let pool = Pool::builder(1).nonblocking(true).build()?;
/// let double = ServiceBuilder::new()
///     .layer(LimitLayer::new(pool.clone()))
///     .service_fn(async |n: u32| Ok::<_, BoxError>(n * 2));
/// assert_eq!(double.clone().oneshot(21).await?, 42);
///
/// let _only_slot = pool.reserve().await?;
/// let refusal = double.oneshot(21).await.unwrap_err();
/// assert_eq!(refusal.downcast_ref(), Some(&SubmitError::Overload));
/// # Ok(()) }
/// ```
pub struct LimitLayer<Select = Unset, Bypass = Unset> {
    settings: Arc<Settings<Select, Bypass>>,
}

struct Settings<Select, Bypass> {
    pool: Pool,
    /// Where the layer was made.
    location: &'static Location<'static>,
    select: Arc<Select>,
    bypass: Arc<Bypass>,
}

impl<Select, Bypass> AsRef<Pool> for Settings<Select, Bypass> {
    #[inline]
    fn as_ref(&self) -> &Pool {
        &self.pool
    }
}

impl LimitLayer {
    /// A layer whose requests take the slots of `pool`.
    /// [`Pool::holders`] gives this call as their location.
    #[track_caller]
    pub fn new(pool: Pool) -> Self {
        let (select, bypass) = (Arc::new(Unset), Arc::new(Unset));
        Self { settings: Arc::new(Settings { pool, location: Location::caller(), select, bypass }) }
    }

    /// A layer that takes the slot in `poll_ready`, as tower's `ConcurrencyLimit` does, and then
    /// passes on the inner service's readiness and errors. Use it under a `Balance`, a `Buffer` or a
    /// `LoadShed`, which act on readiness. The inner service need not be `Clone`.
    ///
    /// A service that is ready holds a slot, even while nobody calls it. If the pool refuses, the
    /// service is ready too, and the refusal comes from the response future. There is no `select` or
    /// `bypass`, because the slot is taken before the request is known.
    ///
    /// ```
    /// use formic::{Pool, middleware::LimitLayer};
    /// use tower::load_shed::error::Overloaded;
    /// use tower::{BoxError, ServiceBuilder, ServiceExt};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// let pool = Pool::new(1);
    /// let double = ServiceBuilder::new()
    ///     .load_shed()
    ///     .layer(LimitLayer::new(pool.clone()).backpressure())
    ///     .service_fn(async |n: u32| Ok::<_, BoxError>(n * 2));
    /// assert_eq!(double.clone().oneshot(21).await?, 42);
    ///
    /// let _only_slot = pool.reserve().await?;
    /// assert!(double.oneshot(21).await.unwrap_err().is::<Overloaded>());
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn backpressure(self) -> BackpressureLayer {
        BackpressureLayer {
            pool: Arc::new(self.settings.pool.clone()),
            location: self.settings.location,
        }
    }
}

impl<Select, Bypass> LimitLayer<Select, Bypass> {
    /// Picks the pool for each request: a tenant's [key](Pool::keyed), a
    /// [priority](Pool::with_priority), a [weight](Pool::with_weight). `None` means the layer's own.
    #[must_use]
    pub fn select<Request, F>(self, select: F) -> LimitLayer<F, Bypass>
    where
        F: Fn(&Request) -> Option<Pool>,
    {
        self.with(Arc::new(select), self.settings.bypass.clone())
    }

    /// Lets the requests for which `bypass` is true skip the limit, even when the pool is closed.
    /// They are not counted, and [`select`](Self::select) is not asked about them.
    #[must_use]
    pub fn bypass<Request, F>(self, bypass: F) -> LimitLayer<Select, F>
    where
        F: Fn(&Request) -> bool,
    {
        self.with(self.settings.select.clone(), Arc::new(bypass))
    }

    fn with<S, B>(&self, select: Arc<S>, bypass: Arc<B>) -> LimitLayer<S, B> {
        let (pool, location) = (self.settings.pool.clone(), self.settings.location);
        LimitLayer { settings: Arc::new(Settings { pool, location, select, bypass }) }
    }
}

impl<S, Select, Bypass> Layer<S> for LimitLayer<Select, Bypass> {
    type Service = Limit<S, Select, Bypass>;

    #[inline]
    fn layer(&self, inner: S) -> Self::Service {
        Limit { inner, layer: self.clone() }
    }
}

impl<Select, Bypass> Clone for LimitLayer<Select, Bypass> {
    #[inline]
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone() }
    }
}

impl<Select, Bypass> fmt::Debug for LimitLayer<Select, Bypass> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitLayer").field("pool", &self.settings.pool).finish_non_exhaustive()
    }
}

/// What a [`LimitLayer`] asks about each request: any `Fn(&Request) -> Answer`, or [`Unset`].
pub trait Hook<Request, Answer> {
    /// The answer for `request`.
    fn ask(&self, request: &Request) -> Answer;
}

impl<Request, Answer, F: Fn(&Request) -> Answer> Hook<Request, Answer> for F {
    #[inline]
    fn ask(&self, request: &Request) -> Answer {
        self(request)
    }
}

/// Stands for a [`Hook`] that was not given. It selects no pool, and lets no request bypass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unset;

impl<Request, Answer: Default> Hook<Request, Answer> for Unset {
    #[inline]
    fn ask(&self, _: &Request) -> Answer {
        Answer::default()
    }
}

/// The service that [`LimitLayer`] makes. Clones share the limit.
pub struct Limit<S, Select = Unset, Bypass = Unset> {
    inner: S,
    layer: LimitLayer<Select, Bypass>,
}

impl<S, Request, Select, Bypass> Service<Request> for Limit<S, Select, Bypass>
where
    S: Service<Request, Error: Into<BoxError>> + Clone,
    Select: Hook<Request, Option<Pool>>,
    Bypass: Hook<Request, bool>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = LimitFuture<S, Request, Select, Bypass>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        let settings = &self.layer.settings;
        let bypass = settings.bypass.ask(&request);
        let pool = RequestPool::choose(settings, bypass, || settings.select.ask(&request));
        LimitFuture { call: Call::new(self.inner.clone(), request, pool, settings.location) }
    }
}

impl<S: Clone, Select, Bypass> Clone for Limit<S, Select, Bypass> {
    #[inline]
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, Select, Bypass> fmt::Debug for Limit<S, Select, Bypass> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}

pin_project! {
    /// The response future of [`Limit`]. It holds no slot before its first poll or after its last.
    ///
    /// # Cancel safety
    ///
    /// Dropping it gives up the place in line, and the inner service is never called; or it drops
    /// the inner future and then frees the slot, which counts as cancelled.
    #[must_use = "futures do nothing unless polled"]
    pub struct LimitFuture<S, Request, Select = Unset, Bypass = Unset>
    where
        S: Service<Request>,
    {
        #[pin]
        call: Call<S, Request, RequestPool<Settings<Select, Bypass>>>,
    }
}

impl<S, Request, Select, Bypass> Future for LimitFuture<S, Request, Select, Bypass>
where
    S: Service<Request, Error: Into<BoxError>>,
{
    type Output = Result<S::Response, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut call = self.project().call;
        if let Err(reason) = ready!(call.as_mut().poll_admission(cx, None)) {
            call.end_refused();
            return Poll::Ready(Err(reason.into()));
        }
        let response = ready!(call.as_mut().poll_response(cx));
        call.complete();
        Poll::Ready(response.map_err(Into::into))
    }
}

impl<S: Service<Request>, Request, Select, Bypass> fmt::Debug
    for LimitFuture<S, Request, Select, Bypass>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitFuture").finish_non_exhaustive()
    }
}
