//! Runs the jobs of `plan::spread` on workers, with `datafusion-distributed`.
//!
//! That sends the stages of a plan to their workers, shuffles rows between them, and stops them when the results are
//! dropped. The stages are laid out here, since its own planner would shuffle in a way that loses the order of rows:
//!
//! ```text
//! Gather ◀─ coalesce ◀─ Work, on every worker ◀─┬─ shuffle ◀─ Read, on worker 1
//!                                               └─ shuffle ◀─ Read, on worker 2
//! ```
//!
//! A shuffle mixes what the tasks of its stage send. So each reader is a stage of its own.

mod link;
mod socket;
mod step;
mod tls;
mod worker;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_distributed::{
    DistributedExec, DistributedExt, NetworkBoundary, NetworkCoalesceExec, NetworkShuffleExec, RouteTasksEvent,
    RouteTasksEventResponse, Stage,
};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use url::Url;
use uuid::Uuid;

use crate::error::{Code, Error, Result};
use crate::plan::{Batches, Feed, Job, Plan, Workers};
use link::Links;
use step::{Step, StepExec};
pub(crate) use worker::Worker;

/// The workers that `--workers` names.
pub(crate) struct Cluster {
    addresses: Vec<String>,
    urls: Vec<Url>,
    links: Links,
}

impl Cluster {
    /// No worker is reached until a query needs it.
    pub fn new(addresses: Vec<String>) -> Result<Self> {
        let url_of = |address: &String| {
            let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let is_plain = has_port && !address.contains(['/', '@']);
            let url = Url::parse(&format!("http://{address}")).ok().filter(|_| is_plain);
            url.ok_or_else(|| Code::InvalidParameter.error("--workers takes a list such as one:5434,two:5434"))
        };
        if let Some(address) = addresses.iter().duplicates().next() {
            return Err(Code::InvalidParameter.error(format!("--workers has {address} twice")));
        }
        Ok(Self { urls: addresses.iter().map(url_of).try_collect()?, addresses, links: Links::from_environment()? })
    }

    fn launch(&self, job: &Arc<Job>, context: &TaskContext) -> Result<Batches> {
        let (mut config, urls) = (self.links.configure(context.session_config().clone())?, self.urls.clone());
        config.set_distributed_route_tasks_handler(move |stage: RouteTasksEvent<'_>| {
            let reader = stage.plan.children().first().and_then(|child| child.downcast_ref::<StepExec>()?.reader());
            let urls = reader.map_or_else(|| urls.clone(), |worker| vec![urls[worker].clone()]);
            Some(Ok(RouteTasksEventResponse::new(urls)))
        });
        let context = TaskContext::default().with_session_config(config).with_runtime(context.runtime_env());
        Ok(self.plan(job)?.execute(0, Arc::new(context))?.map_err(Error::from).boxed())
    }

    fn plan(&self, job: &Arc<Job>) -> Result<Plan> {
        let (query_id, mut stages, mut inputs) = (Uuid::from_u128(rand::random()), 0, Vec::new());
        let mut named = |boundary: &dyn NetworkBoundary| -> Result<Plan> {
            let Stage::Local(mut stage) = boundary.input_stage().clone() else {
                return Err(Error::internal("a stage is remote"));
            };
            stages += 1;
            (stage.query_id, stage.num) = (query_id, stages);
            Ok(boundary.with_input_stage(Stage::Local(stage))?)
        };
        for feed in &job.feeds {
            for reading in &feed.readings {
                let step = Step::Read { reading: reading[..].into(), worker: inputs.len() % self.urls.len() };
                let read = StepExec::plan(step, feed.schema.clone(), Vec::new());
                let by_key = RepartitionExec::try_new(read, partitioning(feed)?)?;
                inputs.push(named(&NetworkShuffleExec::try_new(Arc::new(by_key), 1)?)?);
            }
        }
        let readers = job.feeds.iter().map(|feed| feed.readings.len()).collect();
        let work = StepExec::plan(Step::Work { work: job.work[..].into(), readers }, job.results.clone(), inputs);
        let results = named(&NetworkCoalesceExec::try_new(work, self.urls.len(), 1)?)?;
        Ok(Arc::new(DistributedExec::new(StepExec::plan(Step::Gather(job.clone()), job.schema(), vec![results]))))
    }
}

/// Hashes the rows of `feed` by their keys, into one partition for each worker.
fn partitioning(feed: &Feed) -> Result<Partitioning> {
    let key = |&index: &usize| -> Result<Arc<dyn PhysicalExpr>> {
        let field = feed.schema.field(index);
        let column = Arc::new(Column::new(field.name(), index));
        Ok(match field.data_type() {
            // Adding zero makes one key of 0.0 and -0.0.
            float @ (DataType::Float32 | DataType::Float64) => {
                Arc::new(BinaryExpr::new(column, Operator::Plus, Arc::new(Literal::new(ScalarValue::new_zero(float)?))))
            }
            _ => column,
        })
    };
    Ok(Partitioning::Hash(feed.keys.iter().map(key).try_collect()?, 1))
}

impl Workers for Cluster {
    fn addresses(&self) -> &[String] {
        &self.addresses
    }

    fn exec(self: Arc<Self>, job: Job) -> Plan {
        let (schema, children) = (job.schema(), vec![job.likeness.clone()]);
        let step = Step::Spread(Arc::new(job), Arc::new(move |job, context| self.launch(job, context)));
        StepExec::plan(step, schema, children)
    }
}
