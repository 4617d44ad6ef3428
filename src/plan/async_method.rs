//! Implements a method of one of DataFusion's `async_trait` traits, in a way that keeps builds short.
//!
//! Such a method has bounds on its lifetimes, and the compiler reuses no proof in a function that has bounds. So for each
//! such method it would prove anew that a plan and a whole syntax tree are `Send`, which takes many seconds. This macro
//! has the method call one that has no bounds.

/// Each reference among the arguments has a lifetime of its own. `$boxed` takes the same arguments.
macro_rules! async_method {
    (fn $name:ident<$($life:lifetime),*>($($argument:ident: $of:ty),* $(,)?) -> $output:ty => $boxed:ident) => {
        fn $name<'this, $($life,)* 'future>(&'this self, $($argument: $of),*) -> futures::future::BoxFuture<'future, $output>
        where
            'this: 'future,
            $($life: 'future,)*
            Self: 'future,
        {
            self.$boxed($($argument),*)
        }
    };
}

pub(crate) use async_method;
