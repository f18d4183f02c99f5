//! What the public types promise to the compiler.

use std::cell::Cell;
use std::collections::HashSet;
use std::error::Error;
use std::fmt::Debug;
use std::io;

use formic::*;
use futures::{StreamExt, stream};

use crate::support::{SECOND, paused};

/// `Send`, but neither `Sync` nor `Clone` nor `Debug`.
#[derive(Default)]
struct Awkward(Cell<u8>);

async fn not_sync() -> u8 {
    let state = Awkward::default();
    tokio::task::yield_now().await;
    state.0.get()
}

const _: () = {
    const fn handle<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
    const fn owned<T: Debug + Send + Sync + Unpin + 'static>() {}
    const fn sendable<T: Debug + Send + Unpin + 'static>() {}
    const fn error<T: Error + Send + Sync + 'static>() {}
    const fn error_of_any_argument<T: Error + Send>() {}
    const fn plain<T: Copy + Eq + Debug>() {}

    handle::<Pool>();
    handle::<FnPool<Awkward>>();
    handle::<Keyed<String>>();
    handle::<Stats>();
    handle::<Holder>();
    owned::<Permit>();
    owned::<JobHandle<Cell<u8>>>();
    owned::<Group<u8>>();
    sendable::<Group<Cell<u8>>>();
    error::<SubmitError>();
    error::<JobError>();
    error::<ConfigError>();
    error::<ReleaseTimeout>();
    error::<InvokeError<String>>();
    error::<TryError<io::Error>>();
    error_of_any_argument::<InvokeError<Awkward>>();
    plain::<SubmitError>();
    plain::<Priority>();
};

/// Defines a function that makes every call, with `?` into the given error type.
macro_rules! every_call {
    ($name:ident, $error:ty) => {
        async fn $name() -> Result<u64, $error> {
            let job = || async { _ = not_sync().await };
            let pool = Pool::builder(8).build()?;
            pool.tune(16)?;
            pool.submit(job()).await?;
            pool.try_submit(job())?;
            pool.spawn(not_sync()).await?.await?;
            pool.try_spawn(not_sync())?.await?;
            pool.spawn_blocking(Awkward::default).await?.await?;
            pool.run(not_sync()).await?;
            pool.reserve().await?.submit(job())?;
            pool.try_reserve()?.spawn(not_sync())?.await?;
            pool.with_fn(move |_| job()).invoke(Awkward::default()).await?;

            let mut group = pool.group();
            group.spawn(not_sync()).await?;
            group.spawn_on(not_sync(), &pool).await?;
            group.join_next().await.transpose()?;
            group.join_all().await.remove(0)?;

            let input = || stream::iter([Awkward::default()]);
            let mut ordered = pool.map(input(), |_| not_sync()).boxed();
            ordered.next().await.transpose()?;
            let mut unordered = pool.map_unordered(input(), |_| not_sync()).boxed();
            unordered.next().await.transpose()?;
            let fallible = |_| async { io::Result::Ok(_ = not_sync().await) };
            pool.try_for_each([Awkward::default()], fallible).await?;

            pool.wait_idle().await;
            pool.release_timeout(SECOND).await?;
            pool.shutdown(SECOND).await?;
            pool.closed().await;
            Ok(pool.stats().completed)
        }
    };
}

every_call!(into_anyhow, anyhow::Error);
every_call!(into_box, Box<dyn Error + Send + Sync>);

#[test]
fn every_future_is_send_and_every_error_converts_for_a_job_that_is_not_sync() {
    paused(async {
        assert_eq!(tokio::spawn(into_anyhow()).await.unwrap().unwrap(), 14);
        assert_eq!(tokio::spawn(into_box()).await.unwrap().unwrap(), 14);
    });
}

#[test]
fn each_refusal_has_a_message_of_its_own() {
    use SubmitError::*;
    let messages = [Overload, Closed, Timeout, WouldDeadlock, NoRuntime].map(|e| e.to_string());
    assert_eq!(HashSet::from(messages).len(), 5);
}
