//! Macros that give intrinsics a safe face.

/// Defines safe methods whose bodies call intrinsics.
macro_rules! intrinsics {
    ($(fn $method:ident($this:ident $(, $name:ident: $type:ty)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $method($this $(, $name: $type)*) $(-> $result)? {
            // SAFETY: the receiver is a token, or a vector made from one, so the CPU has the
            // features. Each pointer comes from a slice that was cut to the length accessed, or
            // is masked to it.
            unsafe { $body }
        }
    )*};
}

/// Implements binary operators by one intrinsic each.
macro_rules! operators {
    ($vector:ident: $($name:ident $method:ident $intrinsic:ident;)*) => {$(
        impl $name for $vector {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: vectors are made only from a token, so the CPU has the features.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

pub(crate) use intrinsics;
pub(super) use operators;
