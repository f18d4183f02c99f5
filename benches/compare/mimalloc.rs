//! The comparison under mimalloc, which makes a task cheaper to spawn.

#[path = "main.rs"]
mod compare;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    compare::main()
}
