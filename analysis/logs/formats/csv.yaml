# Any table with a header that names a step column.
detect: '(?i)^(?:[^=:]*[,;\t|])?[" ]*(?:global.|_)?(?:steps?|iter|iteration)[" ]*(?:[,;\t|][^=:]*)?$'
layout: table
