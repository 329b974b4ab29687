import tenfold as ten

HALF = (ten.float16, ten.bfloat16)
ALL = (*ten.__array_namespace_info__().dtypes().values(), *HALF)
