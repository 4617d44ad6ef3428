//! A fixed pool of threads, shared fairly between jobs that each run for a time slice and then return.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::error::Result;
use crate::store::Registry;

/// How often timers and overruns are looked for.
const TICK: Duration = Duration::from_millis(25);
/// A slice that takes this long is blocked, or is in work that cannot be cut.
const OVERRUN: Duration = Duration::from_millis(100);
/// So many threads can stand in for those whose slices have overrun.
const MOST_SPARE_THREADS: usize = 32;

/// Something that the scheduler runs whenever it has been woken. It never runs on two threads at once.
pub(super) trait Job: Send + Sync {
    /// Works for about one time slice. `waker` is its own.
    fn run(&self, waker: &Waker) -> Next;

    /// Is called from another thread, again and again, for as long as a slice overruns.
    fn on_overrun(&self) {}
}

/// When a job is to run again. A wake-up that comes earlier always counts.
pub(super) enum Next {
    Soon,
    After(Duration),
    WhenWoken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Priority {
    /// The job that has had the least time goes first. A job gets no credit for the time in which it slept.
    Fair,
    /// For short jobs that others wait for.
    Urgent,
}

/// Runs jobs on its threads. Dropping it waits for the slices that are running.
pub(super) struct Scheduler(pub Arc<Pool>);

/// A job's place in the scheduler. The job ends when this is dropped.
pub(super) struct JobHandle(Arc<Entry>);

/// Makes a job run again, unless that has ended.
#[derive(Clone)]
pub(super) struct Waker(Weak<Entry>);

/// The jobs to wake when a stream changes, by its id. With them, a write costs nothing for the queries of other streams.
pub(super) type Listeners = Registry<u64, Waker>;

/// The threads and the queue of a scheduler. Whoever has it can add jobs.
pub(super) struct Pool {
    size: usize,
    stack_bytes: usize,
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_stopped: Condvar,
}

#[derive(Default)]
struct Queue {
    /// By the time that each has had, and then in order of arrival.
    ready: BTreeMap<(Duration, u64), Weak<Entry>>,
    timers: BTreeMap<(Instant, u64), Waker>,
    /// By a number that is unique to the slice, with its start.
    running: HashMap<u64, (Instant, Arc<Entry>)>,
    /// The time that the fair job had had which was last chosen.
    floor: Duration,
    last_number: u64,
    workers: usize,
    threads: Vec<JoinHandle<()>>,
    is_stopped: bool,
}

struct Entry {
    job: Arc<dyn Job>,
    priority: Priority,
    pool: Arc<Pool>,
    /// It is locked only while the queue is.
    account: Mutex<Account>,
}

#[derive(Default)]
struct Account {
    time: Duration,
    is_running: bool,
    /// Whether it is in the queue, or goes there when its slice ends.
    is_woken: bool,
    timer: Option<(Instant, u64)>,
}

impl Scheduler {
    pub fn start(size: usize, stack_bytes: usize) -> Result<Self> {
        let (queue, has_work, has_stopped) = Default::default();
        let scheduler = Self(Arc::new(Pool { size, stack_bytes, queue, has_work, has_stopped }));
        let mut queue = scheduler.0.queue.lock();
        (0..size).try_for_each(|_| scheduler.0.add_worker(&mut queue))?;
        scheduler.0.add_thread(&mut queue, Pool::monitor)?;
        drop(queue);
        Ok(scheduler)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let mut queue = self.0.queue.lock();
        queue.is_stopped = true;
        let threads = std::mem::take(&mut queue.threads);
        drop(queue);
        self.0.has_work.notify_all();
        self.0.has_stopped.notify_all();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

impl JobHandle {
    pub fn waker(&self) -> Waker {
        Waker(Arc::downgrade(&self.0))
    }
}

impl Waker {
    pub fn wake(&self) {
        self.make_ready().inspect(|entry| _ = entry.pool.has_work.notify_one());
    }

    /// For a caller whose own slice is about to end. Its thread then runs the job, which is quicker than waking another.
    pub fn hand_over(&self) {
        self.make_ready();
    }

    /// Returns the job if this has put it in the queue.
    fn make_ready(&self) -> Option<Arc<Entry>> {
        let entry = self.0.upgrade()?;
        let (mut queue, mut account) = (entry.pool.queue.lock(), entry.account.lock());
        let is_new = !std::mem::replace(&mut account.is_woken, true) && !account.is_running;
        is_new.then(|| queue.enqueue(&entry, &mut account));
        drop((account, queue));
        is_new.then_some(entry)
    }
}

impl Queue {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn enqueue(&mut self, entry: &Arc<Entry>, account: &mut Account) {
        account.time = if entry.priority == Priority::Urgent { Duration::ZERO } else { account.time.max(self.floor) };
        let number = self.next_number();
        self.ready.insert((account.time, number), Arc::downgrade(entry));
    }

    /// The workers that are not stuck in a slice.
    fn free_workers(&self) -> usize {
        self.workers - self.running.values().filter(|(started, _)| started.elapsed() >= OVERRUN).count()
    }
}

impl Pool {
    /// The job first runs when it is woken.
    pub fn add(self: &Arc<Self>, job: Arc<dyn Job>, priority: Priority) -> JobHandle {
        JobHandle(Arc::new(Entry { job, priority, pool: self.clone(), account: Mutex::default() }))
    }

    /// Whether more jobs wait than there are threads.
    pub fn is_crowded(&self) -> bool {
        self.queue.lock().ready.len() > self.size
    }

    fn add_thread(self: &Arc<Self>, queue: &mut Queue, body: fn(&Arc<Self>)) -> Result<()> {
        let (builder, own) = (std::thread::Builder::new().name("continuous".into()), self.clone());
        queue.threads.retain(|thread| !thread.is_finished());
        queue.threads.push(builder.stack_size(self.stack_bytes).spawn(move || body(&own))?);
        Ok(())
    }

    fn add_worker(self: &Arc<Self>, queue: &mut Queue) -> Result<()> {
        self.add_thread(queue, Self::work).map(|()| queue.workers += 1)
    }

    fn work(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        while !queue.is_stopped && (queue.workers <= self.size || queue.free_workers() <= self.size) {
            self.share_work(&queue, 1);
            match queue.ready.pop_first() {
                Some((_, entry)) => entry.upgrade().into_iter().for_each(|entry| Self::run_slice(&mut queue, entry)),
                None => self.has_work.wait(&mut queue),
            }
        }
        queue.workers -= 1;
        // It may have been woken for a job, which it now leaves to another.
        self.has_work.notify_one();
    }

    /// Wakes a thread if more jobs are ready than the caller will run, since a hand-over wakes none.
    fn share_work(&self, queue: &Queue, own_jobs: usize) {
        if queue.ready.len() > own_jobs {
            self.has_work.notify_one();
        }
    }

    fn run_slice(queue: &mut MutexGuard<'_, Queue>, entry: Arc<Entry>) {
        let (number, started, waker) = (queue.next_number(), Instant::now(), Waker(Arc::downgrade(&entry)));
        let mut account = entry.account.lock();
        (account.is_running, account.is_woken, queue.floor) = (true, false, queue.floor.max(account.time));
        account.timer.take().map(|timer| queue.timers.remove(&timer));
        queue.running.insert(number, (started, entry.clone()));
        drop(account);
        let next = MutexGuard::unlocked(queue, || entry.job.run(&waker));
        let mut account = entry.account.lock();
        queue.running.remove(&number);
        (account.is_running, account.time) = (false, account.time + started.elapsed());
        account.is_woken |= matches!(next, Next::Soon);
        if account.is_woken {
            queue.enqueue(&entry, &mut account);
        } else if let Next::After(delay) = next {
            queue.timers.insert(*account.timer.insert((Instant::now() + delay, number)), waker);
        }
        drop(account);
        // If the job has ended meanwhile, it is dropped here, and that may wake others.
        MutexGuard::unlocked(queue, || drop(entry));
    }

    /// Fires timers, and keeps a few long slices from holding up all other jobs.
    fn monitor(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        while !queue.is_stopped || !queue.running.is_empty() {
            self.has_stopped.wait_for(&mut queue, TICK);
            self.share_work(&queue, 0);
            let later = queue.timers.split_off(&(Instant::now(), 0));
            let due = std::mem::replace(&mut queue.timers, later);
            let overruns = queue.running.values().filter(|(started, _)| started.elapsed() >= OVERRUN);
            let overruns = Vec::from_iter(overruns.map(|(_, entry)| (entry.job.clone(), Waker(Arc::downgrade(entry)))));
            let is_short = queue.free_workers() < self.size && queue.workers < self.size + MOST_SPARE_THREADS;
            if is_short && !queue.ready.is_empty() && !queue.is_stopped {
                // Without a further thread, the jobs only wait longer.
                _ = self.add_worker(&mut queue);
            }
            MutexGuard::unlocked(&mut queue, || {
                due.values().for_each(Waker::wake);
                for (job, waker) in overruns {
                    job.on_overrun();
                    // The slice may have ended just before, and the job must get to see what that call has changed.
                    waker.wake();
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    impl<F: Fn() -> Next + Send + Sync> Job for F {
        fn run(&self, _: &Waker) -> Next {
            self()
        }
    }

    fn woken(pool: &Arc<Pool>, job: impl Fn() -> Next + Send + Sync + 'static) -> JobHandle {
        let handle = pool.add(Arc::new(job), Priority::Fair);
        handle.waker().wake();
        handle
    }

    #[test]
    fn a_job_runs_beside_those_that_never_end_and_one_that_blocks_the_only_thread() {
        let scheduler = Scheduler::start(1, 1 << 20).unwrap();
        let ((unblock, blocked), (done, has_run)) = (mpsc::channel::<()>(), mpsc::channel());
        let (pool, blocked) = (scheduler.0.clone(), Mutex::new(blocked));
        let _jobs = [
            woken(&pool, || Next::Soon),
            woken(&pool, move || blocked.lock().recv().map_or(Next::WhenWoken, |()| Next::Soon)),
            woken(&pool, move || done.send(()).map_or(Next::WhenWoken, |()| Next::After(TICK))),
        ];
        assert_eq!(has_run.iter().take(3).count(), 3);
        drop(unblock);
    }

    /// Its first slice ends during the call of `on_overrun`, so it cannot see what that call changes.
    struct Overrunning {
        meeting: std::sync::Barrier,
        slices: mpsc::Sender<()>,
        is_first: Mutex<[bool; 2]>,
    }

    impl Job for Overrunning {
        fn run(&self, _: &Waker) -> Next {
            if std::mem::take(&mut self.is_first.lock()[0]) {
                self.meeting.wait();
            }
            _ = self.slices.send(());
            Next::WhenWoken
        }

        fn on_overrun(&self) {
            if std::mem::take(&mut self.is_first.lock()[1]) {
                self.meeting.wait();
            }
        }
    }

    #[test]
    fn a_job_runs_again_after_it_was_told_of_an_overrun() {
        let (scheduler, (slices, has_run)) = (Scheduler::start(1, 1 << 20).unwrap(), mpsc::channel());
        let job = Overrunning { meeting: std::sync::Barrier::new(2), slices, is_first: Mutex::new([true; 2]) };
        let handle = scheduler.0.add(Arc::new(job), Priority::Fair);
        handle.waker().wake();
        assert!((0..2).all(|_| has_run.recv_timeout(Duration::from_secs(60)).is_ok()));
    }
}
