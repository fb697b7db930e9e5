package dev.unstale.sample;

import java.math.BigDecimal;
import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Caches products and lists of them, and never evicts. */
@Service
@Transactional(readOnly = true)
public class Catalog {
  private final Products products;

  public Catalog(Products products) {
    this.products = products;
  }

  @Cacheable("product")
  public Optional<Product.View> product(long id) {
    return products.findById(id).map(Product::view);
  }

  @Cacheable(cacheNames = "brand-products", sync = true)
  public List<Product.View> productsOf(long brand) {
    return products.findByBrandIdOrderById(brand).stream().map(Product::view).toList();
  }

  @Transactional
  public void setPrice(long id, BigDecimal price) {
    products.findById(id).ifPresent(product -> product.setPrice(price));
  }
}
