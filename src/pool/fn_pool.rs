//! A pool bound to one function.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::handle::Pool;
use super::submit::{IntoJob, Submit, unawaited};
use crate::SubmitError;
use crate::job::{AnyOutput, FreeList, InheritedSpan, Job, needs_own_box};

type MakeJob<A> = dyn Fn(A, Option<InheritedSpan>, &FreeList) -> Job + Send + Sync;

impl Pool {
    /// Binds the pool to one function, so that callers pass only its argument, and get it back if
    /// they are refused. The function is called on a worker, inside the slot.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), formic::SubmitError> {
    /// let greet = formic::Pool::new(4).with_fn(|name: String| async move { println!("hello, {name}") });
    /// greet.invoke("ant".to_owned()).await?;
    ///
    /// greet.pool().release();
    /// let refused = greet.invoke("bee".to_owned()).await.unwrap_err();
    /// assert_eq!(refused.into_inner(), "bee");
    /// # Ok(()) }
    /// ```
    #[doc(alias("PoolWithFunc", "PoolWithFuncGeneric", "NewPoolWithFunc"))]
    pub fn with_fn<A, F, Fut>(&self, function: F) -> FnPool<A>
    where
        A: Send + 'static,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        if const { needs_own_box::<Fut>() } {
            self.bind(move |arg| Box::pin(function(arg)))
        } else {
            self.bind(function)
        }
    }

    fn bind<A, F, Fut>(&self, function: F) -> FnPool<A>
    where
        A: Send + 'static,
        F: Fn(A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = ()> + Send + 'static,
    {
        let function = Arc::new(function);
        let make_job = move |arg, span, free: &FreeList| {
            let call = LazyCall::NotCalled { function: function.clone(), arg };
            Job::new::<_, AnyOutput>(call, span, free)
        };
        FnPool { pool: self.clone(), make_job: Arc::new(make_job) }
    }
}

/// A [`Pool`] bound to one function of an `A`, from [`Pool::with_fn`].
pub struct FnPool<A> {
    pool: Pool,
    make_job: Arc<MakeJob<A>>,
}

impl<A> FnPool<A> {
    /// Runs the function on `arg`, as [`Pool::submit`] runs a job.
    ///
    /// # Errors
    ///
    /// The reason for a refusal, along with `arg`.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped before it returns, the function is not called and `arg` is dropped.
    #[inline]
    #[track_caller]
    pub fn invoke(&self, arg: A) -> impl Future<Output = Result<(), InvokeError<A>>> + use<'_, A> {
        let mut submit = self.prepare(arg);
        poll_fn(move |cx| submit.poll(cx, unawaited).map_err(|reason| submit.refused(reason)))
    }

    /// Like [`invoke`](Self::invoke), but never waits.
    ///
    /// # Errors
    ///
    /// As [`Pool::try_submit`], along with `arg`.
    #[inline]
    #[track_caller]
    pub fn try_invoke(&self, arg: A) -> Result<(), InvokeError<A>> {
        if let Err(reason) = self.pool.refuse_job_on_fast_path() {
            return Err(InvokeError::new(reason, arg));
        }
        let mut submit = self.prepare(arg);
        submit.now(unawaited).map_err(|reason| submit.refused(reason))
    }

    /// The pool that runs the function.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    #[track_caller]
    fn prepare(&self, arg: A) -> Submit<'_, Invocation<'_, A>> {
        let span = self.pool.scheduler().span_for_job();
        Submit::new(&self.pool, Invocation { make_job: &*self.make_job, arg, span })
    }
}

impl<A> Clone for FnPool<A> {
    fn clone(&self) -> Self {
        Self { pool: self.pool.clone(), make_job: self.make_job.clone() }
    }
}

impl<A> fmt::Debug for FnPool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FnPool").field("pool", &self.pool).finish_non_exhaustive()
    }
}

/// Becomes a job only once it is accepted, so that a refusal can give `arg` back.
struct Invocation<'a, A> {
    make_job: &'a MakeJob<A>,
    arg: A,
    span: Option<InheritedSpan>,
}

impl<A> IntoJob for Invocation<'_, A> {
    #[inline]
    fn into_job(self, free: &FreeList) -> Job {
        (self.make_job)(self.arg, self.span, free)
    }
}

impl<A> Submit<'_, Invocation<'_, A>> {
    fn refused(&mut self, reason: SubmitError) -> InvokeError<A> {
        InvokeError::new(reason, self.job.take().expect("a refused job is not taken").arg)
    }
}

pin_project! {
    /// Like `async { function(arg).await }`, but the future takes the space of the argument.
    #[project = PinnedLazyCall]
    #[project_replace = OwnedLazyCall]
    enum LazyCall<F, A, Fut> {
        NotCalled { function: Arc<F>, arg: A },
        Calling,
        Called { #[pin] future: Fut },
    }
}

impl<F: Fn(A) -> Fut, A, Fut: Future> Future for LazyCall<F, A, Fut> {
    type Output = Fut::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Fut::Output> {
        loop {
            if let PinnedLazyCall::Called { future } = self.as_mut().project() {
                return future.poll(cx);
            }
            let OwnedLazyCall::NotCalled { function, arg } =
                self.as_mut().project_replace(Self::Calling)
            else {
                unreachable!("a job that has panicked is not polled again")
            };
            self.set(Self::Called { future: function(arg) });
        }
    }
}

/// A refused [`invoke`](FnPool::invoke), with the argument that was not used.
pub struct InvokeError<A> {
    reason: SubmitError,
    /// The mutex only makes it `Sync`, which `?` needs for `anyhow::Error` and boxed errors.
    arg: Mutex<A>,
}

impl<A> InvokeError<A> {
    fn new(reason: SubmitError, arg: A) -> Self {
        Self { reason, arg: Mutex::new(arg) }
    }

    /// Why the call was refused.
    pub fn reason(&self) -> SubmitError {
        self.reason
    }

    /// The argument.
    pub fn into_inner(self) -> A {
        self.arg.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<A> From<InvokeError<A>> for SubmitError {
    fn from(error: InvokeError<A>) -> Self {
        error.reason
    }
}

impl<A> fmt::Debug for InvokeError<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InvokeError").field("reason", &self.reason).finish_non_exhaustive()
    }
}

impl<A> fmt::Display for InvokeError<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl<A> Error for InvokeError<A> {}
