"""The words of short codes: 400, so two of them are guessed once in 160,000 tries.

No slip of one letter, and no swap of two neighbours, turns one into another. So a typing mistake is
caught before it can spend a code. Devices of all versions must have the same list.
"""

_LIST = """
acorn almond anchor angel ankle antler apple apron arrow artist atlas attic autumn badger bagel
bakery bamboo banana banjo barley barrel basket beacon beaver beetle bishop bottle branch breeze
brick bridge bronze bubble bucket bundle butter button cabin cactus camel camera candle canoe
canvas canyon carpet carrot cashew castle cedar celery cello cement chalk chapel cheese cherry
cinema circle circus citrus cliff clinic closet cloud clover cobra cocoa coffee comet copper coral
cotton cousin coyote cradle crayon crown daisy dancer delta denim dinner doctor domino donkey
dragon dream drum eagle earth echo elbow ember engine evening fabric falcon family farmer feather
fence ferret fiddle finger flag flannel flute forest fossil frog frost funnel gadget galaxy garage
garden garlic gazelle gecko giant giraffe glacier globe goblet goose gorilla granite grape gravel
guitar hammer hammock hamster harvest hazel hedge helmet heron hippo hockey holiday honey horizon
hornet hotel husky iceberg igloo iguana insect island ivory jacket jaguar jasmine jelly jersey
jigsaw journal juice jungle juniper kayak kennel ketchup kingdom kitchen kitten kiwi koala ladder
lagoon lantern laptop laundry lava lemon lentil leopard lettuce library lilac linen lion lizard
lobster lotus lumber lunch machine magnet magpie mammoth mango maple marble market meadow melody
melon mermaid mirror monsoon morning mosaic motor muffin museum music mustard napkin nature nectar
needle nephew noodle novel nugget nutmeg oasis oatmeal ocean octopus office olive onion opera
orange orbit orchard orchid ostrich otter oven oxygen oyster paddle palace pancake panda panther
papaya parcel parsley pasta peach peanut pebble pelican pencil penguin pepper piano pickle picnic
pigeon pillow pilot pirate pizza planet plastic pocket poem pony popcorn poppy potato pottery
pretzel prism pudding pumpkin puppet purple puzzle pyramid python quarry quartz queen quilt rabbit
radar radio radish rainbow raisin raven recipe rhino rhubarb ribbon river robin robot ruby saffron
sailor salad salmon sandal sardine satin saturn sausage scarf school scooter seagull season sesame
shadow shampoo shelter sheriff shovel shrimp silver sister sketch sleeve slipper snail sofa sparrow
spider spinach sponge spoon spruce stadium statue stream studio sugar summer sunset swan sweater
syrup tablet tadpole teacher teapot temple tennis thimble thistle thunder ticket tiger toast tofu
tomato topaz torch tornado toucan towel tractor trolley trophy trout trumpet tuba tulip turkey
turnip turtle twig uncle unicorn uniform valley vanilla velvet village vinegar violet violin
volcano voyage waffle wagon wallet walnut walrus weasel window winter wolf wombat yacht yellow yoga
zebra zigzag zipper
"""

WORDS = tuple(_LIST.split())
