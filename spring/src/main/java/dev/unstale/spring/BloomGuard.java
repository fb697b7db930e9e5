package dev.unstale.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a {@code @Cacheable} method ask one of the daemon's Bloom filters on a miss. If the filter
 * proves that there is no such row, the method is not run, and the call returns null or an empty
 * {@code Optional}.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BloomGuard {
  /** The {@code name} of a {@code [[bloom]]} in the daemon's config. */
  String filter();

  /**
   * A SpEL expression over the method's arguments, which writes the item as the filter's template
   * does.
   */
  String item() default "#p0";
}
