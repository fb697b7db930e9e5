package shop;

import org.apache.ibatis.annotations.CacheNamespace;
import org.apache.ibatis.annotations.Mapper;
import org.apache.ibatis.annotations.Options;
import org.apache.ibatis.annotations.Select;

@Mapper
@CacheNamespace
public interface Names {
  @Select("SELECT name FROM product WHERE id = #{id}")
  @Options(useCache = false)
  String product(long id);

  @Select("SELECT name FROM brand WHERE id = #{id}")
  String brandWithMapperCache(long id);
}
