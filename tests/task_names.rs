//! What tokio-console is told of the pool's tasks. It needs `RUSTFLAGS="--cfg tokio_unstable"`.

#![cfg(tokio_unstable)]

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use formic::Pool;
use tracing::Subscriber;
use tracing::field::Field;
use tracing::span::{Attributes, Id};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

struct TaskNames(Sender<String>);

impl<S: Subscriber> Layer<S> for TaskNames {
    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        span.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "task.name" {
                self.0.send(format!("{value:?}")).unwrap();
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn every_task_is_named_after_its_pool() {
    let (sender, names) = channel();
    let _default = tracing_subscriber::registry().with(TaskNames(sender)).set_default();
    let pool = Pool::builder(1).name("a\nb").warn_if_held(Duration::from_secs(1)).build().unwrap();
    pool.spawn(async {}).await.unwrap().await.unwrap();

    let mut names: Vec<_> = names.try_iter().collect();
    names.sort();
    let expected =
        ["reaper", "watchdog", "worker"].map(|role| format!(r#"formic {role} of "a\nb""#));
    assert_eq!(names, expected);
}
