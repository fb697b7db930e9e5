package dev.unstale.sample;

import java.util.List;
import org.springframework.data.jpa.repository.JpaRepository;

/** The table of products. */
public interface Products extends JpaRepository<Product, Long> {
  List<Product> findByBrandIdOrderById(long brand);
}
